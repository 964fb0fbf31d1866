"""What a mover may show to one source. It is read anew by every mover, so a renewed secret counts at once."""

import os
import re
from collections.abc import Collection, Iterator

from stager.credentials import secrets
from stager.credentials.discovery import discover
from stager.credentials.secrets import KEYS, PROXY, TOKEN, Secret
from stager.errors import Cause, StagerError, tolerating
from stager.model.endpoints import Remote
from stager.system import identity

_ANY_AUDIENCE = {"https://wlcg.cern.ch/jwt/v1/any", "ANY"}


class Credential:
    def __init__(self, endpoint: Remote, kinds: Collection[str], audiences: Collection[str]) -> None:
        """`audiences` are the names, host names as a rule, by which a token may address the source."""
        self._endpoint = endpoint
        self._live: dict[str, Secret] = {}
        self._lapsed: list[Secret] = []
        self.held_back = False
        """The token was not given for this source, so it is sent only if the source asks for one."""
        for secret in self._given(kinds):
            self._take(secret)
        given_lapsed = bool(self._lapsed)
        if endpoint.access.variables is not None and not self._live.keys() & {TOKEN, PROXY}:
            for kind in (TOKEN, PROXY) if TOKEN in kinds else ():
                # A damaged file must not bar a public source. `stager login` says what is wrong with it.
                with tolerating(Cause.BAD_INPUT):
                    found = TOKEN not in self._live and discover(kind, dict(endpoint.access.variables), os.getuid())
                    if found and _is_for(found, audiences):
                        self._take(found)
            self.held_back = TOKEN in self._live
        if given_lapsed:
            self._refuse_if_lapsed()

    def _given(self, kinds: Collection[str]) -> Iterator[Secret]:
        access = self._endpoint.access
        identity.be_service()
        for kind, path in access.site:
            if (data := secrets.read(path)) is None:
                name = self._endpoint.name
                raise StagerError(
                    Cause.BAD_SETUP, f"the {kind} of source {name} cannot be read at {path}; tell an admin"
                )
            yield secrets.parse(kind, "of the site", data)
        identity.be_user()
        for kind in kinds if access.login else ():
            if data := secrets.read(f"{access.login}.{kind}", os.getuid()):
                yield secrets.parse(kind, "from your login", data)

    def _take(self, secret: Secret) -> None:
        # dCache shuts out a whole host after a few failed logins, so an expired secret is never sent.
        if secret.expired:
            self._lapsed.append(secret)
        else:
            self._live[secret.kind] = secret

    def get(self, kind: str) -> Secret | None:
        return self._live.get(kind)

    def insist(self) -> None:
        """For a source that is known to need a credential, and counts the requests that come without."""
        self.held_back = False
        self._refuse_if_lapsed()

    def _refuse_if_lapsed(self) -> None:
        if self._lapsed and not self._live.keys() & {TOKEN, PROXY}:
            raise self.refusal(f"cannot use source {self._endpoint.name}")

    def refusal(self, what: str, with_keys: bool = False) -> StagerError:
        """For a request that the source refused. Rucio's keys are for its catalogue, not its storage."""
        name, access = self._endpoint.name, self._endpoint.access
        mend = "tell an admin" if access.site else f"run `stager login {name}`"
        shown = [secret for secret in self._live.values() if with_keys or secret.kind != KEYS]
        for secret in [secret for secret in shown if secret.expired] or ([] if shown else self._lapsed):
            renew = "" if access.site else "renew it and "
            return StagerError(Cause.EXPIRED, f"{what}: {secret} {secret.expiry}; {renew}{mend}")
        if shown:
            return StagerError(Cause.DENIED, f"{what}: source {name} refuses {' and '.join(map(str, shown))}")
        lacking = "a token or proxy" if KEYS in self._live else "a credential"
        if not access.login and not access.site:
            return StagerError(Cause.DENIED, f"{what}: source {name} refuses it, and the policy gives it no credential")
        return StagerError(Cause.DENIED, f"{what}: source {name} refuses it without {lacking}; {mend}")


def _is_for(secret: Secret, audiences: Collection[str]) -> bool:
    names = {re.sub(r"^\w+://|(:\d+)?(/.*)?$", "", audience).lower() for audience in secret.audiences}
    return not names or not names.isdisjoint(audiences) or not _ANY_AUDIENCE.isdisjoint(secret.audiences)
