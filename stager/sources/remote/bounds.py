"""Where a source's servers may send a mover."""

import os
from collections.abc import Sequence
from fnmatch import fnmatchcase

from stager.errors import Cause, StagerError
from stager.model import urls
from stager.model.endpoints import Remote
from stager.model.paths import within

MOST_REDIRECTS = 10


class Bounds:
    def __init__(self, endpoint: Remote, roots: Sequence[str]) -> None:
        """`roots` are the source's own URLs."""
        self.origins = {urls.split(root)[0] for root in roots}
        self._endpoint = endpoint
        self._roots = roots

    def follow(self, location: str, schemes: Sequence[str]) -> str:
        """The canonical URL of a redirect that the policy allows, less its query, which may be a secret."""
        name = self._endpoint.name
        try:
            url = urls.canonical(location.partition("?")[0])
        except ValueError:
            url = ""
        if urls.scheme_of(url) not in schemes:
            raise StagerError(
                Cause.NOT_ALLOWED, f"source {name} redirects to what is no {schemes[0]} URL; tell an admin"
            )
        host, port = address = urls.address(url)
        # On the source's own servers the path decides, by whichever protocol they are reached.
        if paths := [urls.split(root)[1] for root in self._roots if urls.address(root) == address]:
            if not any(within(urls.split(url)[1] or "/", path or "/") for path in paths):
                raise StagerError(Cause.NOT_ALLOWED, f"source {name} redirects to a path outside it; use another URL")
        elif not any(_matches(host, port, pattern) for pattern in self._endpoint.redirects):
            raise StagerError(
                Cause.NOT_ALLOWED,
                f"source {name} redirects to {host}:{port}, which the policy does not allow; "
                "an admin can add it to the source's 'redirects'",
            )
        refuse_if_guarded(self._endpoint, url)
        return url


def refuse_if_guarded(endpoint: Remote, url: str) -> None:
    for root in endpoint.guarded:
        if within(url, root):
            raise StagerError(Cause.NOT_ALLOWED, f"{root} is a source with rules of its own; stage it by itself")


def _matches(host: str, port: int, pattern: str) -> bool:
    pattern = pattern.lower().replace("[", "[[]")
    return fnmatchcase(host, pattern) or fnmatchcase(f"{host}:{port}", pattern)


def untrusted(endpoint: Remote, origin: str, why: str) -> StagerError:
    absent = "" if os.path.isdir(endpoint.ca_directory) else ", which does not exist"
    mend = f"an admin must check it, or put its CA into {endpoint.ca_directory}{absent}"
    return StagerError(Cause.BAD_SETUP, f"the certificate of {origin} is not trusted ({why}); {mend}")
