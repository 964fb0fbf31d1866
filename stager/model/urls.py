"""URLs in their canonical form: one spelling for each place, with its escapes decoded.

Such a URL nests and sorts like a path, so manifests and the ledger need not tell the two apart.
"""

import ipaddress
import os
import re
from contextlib import suppress
from typing import AnyStr
from urllib.parse import quote_from_bytes, unquote_to_bytes

from stager.model import limits
from stager.model.paths import within

_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")
_HOST = re.compile(r"([a-z0-9_.-]+|\[[0-9a-f:.]+\])(?::([0-9]{1,5}))?")
_SYNONYMS = {"dav": "http", "davs": "https", "xroot": "root", "xroots": "roots"}
_PORTS = {"http": 80, "https": 443, "root": 1094, "roots": 1094}
SCHEMES = ("https", "http", "davs", "dav", "root", "roots", "s3", "rucio")


def is_url(text: str) -> bool:
    return bool(_SCHEME.match(text))


def plain_scheme(scheme: str) -> str:
    return _SYNONYMS.get(scheme.lower(), scheme.lower())


def canonical(text: str) -> str:
    """Raises ValueError with the mend. It never quotes a query or a password, which may be secret."""
    scheme, _, rest = text.partition("://")
    scheme = plain_scheme(scheme)
    if scheme not in SCHEMES:
        raise ValueError(f"Stager does not speak '{scheme[:20]}:'; use a path, or one of: {', '.join(SCHEMES)}")
    if "?" in rest:
        raise ValueError("a URL may have no query or wildcard; leave it out, or write %3F for a ? in a name")
    if scheme == "rucio":
        rest = re.sub(r"^([^/:]+):", r"\1/", rest)
    authority, *escaped = rest.split("/")
    if "@" in authority:
        raise ValueError("a URL may hold no user or password, as others can read it; use `stager login`")
    names = [os.fsdecode(unquote_to_bytes(os.fsencode(name))) for name in escaped]
    names = [checked_name(name) for name in names if name not in ("", ".")]
    return "/".join([f"{scheme}://{_authority(scheme, authority, bool(names))}", *names])


def _authority(scheme: str, text: str, needed: bool) -> str:
    if scheme not in _PORTS:
        if re.fullmatch(r"[\w.-]+", text, re.ASCII) or (scheme == "rucio" and not text and not needed):
            return text
        raise ValueError("write s3://BUCKET/KEY" if scheme == "s3" else "write rucio://SCOPE/NAME")
    match = _HOST.fullmatch(text.lower())
    if not match or int(match[2] or 1) not in range(1, 65536):
        raise ValueError(f"the URL's host is not valid; write {scheme}://HOST:PORT/PATH")
    port = int(match[2] or _PORTS[scheme])
    return match[1] if port == _PORTS[scheme] else f"{match[1]}:{port}"


def checked_name(name: str) -> str:
    """One step of a URL's path, if a file could have that name."""
    # Java servers drop what follows a semicolon before they resolve the dots.
    if name in ("", ".") or name.partition(";")[0] == ".." or "/" in name or "\0" in name:
        raise ValueError(f"'{name[:60]}' cannot be the name of a file; write the path without it")
    if len(os.fsencode(name)) > limits.NAME_BYTES:
        raise ValueError(f"a file name is longer than {limits.NAME_BYTES} bytes; shorten it")
    return name


def is_utf8(url: str) -> bool:
    return url.isascii() or url.encode(errors="ignore").decode() == url


def scheme_of(url: str) -> str:
    return url.partition("://")[0]


def split(url: str) -> tuple[str, str]:
    """The origin, `scheme://host`, and the path, which is empty or starts with a slash."""
    at = url.find("/", url.index("://") + 3)
    return (url, "") if at < 0 else (url[:at], url[at:])


def address(url: str) -> tuple[str, int]:
    scheme, _, authority = split(url)[0].partition("://")
    match = _HOST.fullmatch(authority)
    assert match
    return match[1], int(match[2] or _PORTS[scheme])


def is_private(url: str) -> bool:
    """Whether a secret that is sent there stays off the network, or encrypted."""
    host, _ = address(url)
    with suppress(ValueError):
        if ipaddress.ip_address(host.strip("[]")).is_loopback:
            return True
    return host == "localhost" or scheme_of(url) in ("https", "roots")


def escape(path: str) -> str:
    return quote_from_bytes(os.fsencode(path))


def escaped(url: str) -> str:
    origin, path = split(url)
    return origin + escape(path)


def below(path: AnyStr, root: AnyStr) -> AnyStr:
    """Where an input's item lies, from the input's top: empty, or with a leading slash.

    The files of a catalogue's dataset have URLs of their own, which need not lie below the dataset's.
    """
    slash = "/" if isinstance(path, str) else b"/"
    if within(path, root):
        return path[len(root.rstrip(slash)) :]
    return slash + path.split(slash, 3)[3]
