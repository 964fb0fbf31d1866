"""One secret. No message quotes any part of one."""

import base64
import configparser
import json
import os
import re
import stat
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from cryptography import x509

from stager.errors import Cause, StagerError, from_os
from stager.units import format_duration

TOKEN, PROXY, KEYS = KINDS = ("token", "proxy", "keys")

LARGEST_BYTES = 256 * 1024
_TOKEN = re.compile(r"[\w.~+/=:-]+", re.ASCII)
_KEY_NAMES = {
    "aws_access_key_id": "name",
    "aws_secret_access_key": "password",
    "aws_session_token": "session",
    "username": "name",
    "password": "password",
    "account": "account",
}
_FORMS = {
    TOKEN: "one bearer token",
    PROXY: "certificates and a private key, in PEM",
    KEYS: "a [default] section as in AWS's credentials file, or a [client] section as in rucio.cfg",
}


@dataclass(frozen=True)
class Secret:
    kind: str
    origin: str
    """Where it was found, in words that follow "the token"."""
    text: str = field(repr=False)
    expires_at: float | None = None
    audiences: tuple[str, ...] = ()
    keys: dict[str, str] = field(default_factory=dict, repr=False)

    def __str__(self) -> str:
        return f"the {self.kind} {self.origin}"

    @cached_property
    def as_file(self) -> str:
        """For libraries that want a path. The file is in memory, and only this process can open it."""
        descriptor = os.memfd_create(self.kind)
        os.fchmod(descriptor, 0o600)
        os.write(descriptor, self.text.encode())
        return f"/proc/self/fd/{descriptor}"

    @property
    def expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= time.time()

    @property
    def expiry(self) -> str:
        if self.expires_at is None:
            return "does not say when it expires"
        when = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(self.expires_at))
        span = format_duration(abs(self.expires_at - time.time()))
        return f"expired {span} ago, at {when}" if self.expired else f"expires in {span}, at {when}"


def parse(kind: str, origin: str, data: bytes, profile: str | None = None) -> Secret:
    with suppress(ValueError, KeyError, configparser.Error):
        text = data.decode("utf-8-sig").strip()
        if kind == TOKEN and _TOKEN.fullmatch(text):
            return Secret(kind, origin, text, *_claims(text))
        if kind == PROXY and "PRIVATE KEY-----" in text and "ENCRYPTED" not in text:
            chain = x509.load_pem_x509_certificates(text.encode())
            return Secret(kind, origin, text + "\n", min(link.not_valid_after_utc.timestamp() for link in chain))
        if kind == KEYS:
            return _keys(origin, text, profile or "default")
    raise StagerError(Cause.BAD_INPUT, f"the {kind} {origin} cannot be used; it must be {_FORMS[kind]}")


def _claims(token: str) -> tuple[float | None, tuple[str, ...]]:
    """A JWT's expiry and audiences, unverified: they only spare the source a token that it would refuse."""
    with suppress(ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        _, payload, _ = token.split(".")
        claims = json.loads(base64.urlsafe_b64decode(payload + "=="))
        audience = claims.get("aud", ())
        expires_at = min(max(int(claims["exp"]), 0), 2**33) if "exp" in claims else None
        return expires_at, (audience,) if isinstance(audience, str) else tuple(map(str, audience))
    return None, ()


def _keys(origin: str, text: str, profile: str) -> Secret:
    """Keeps one section, and of that only the keys, so that no other profile's are passed on."""
    parser = configparser.ConfigParser(interpolation=None)
    parser.read_string(text)
    section = {k: v for k, v in parser["client" if "client" in parser else profile].items() if k in _KEY_NAMES and v}
    keys = {_KEY_NAMES[name]: value for name, value in section.items()}
    if not keys or ("name" in keys) != ("password" in keys) or not all(map(str.isprintable, keys.values())):
        raise ValueError
    kept = "[default]\n" + "".join(f"{name} = {value}\n" for name, value in section.items())
    return Secret(KEYS, origin, kept, keys=keys)


def read(path: str, owner: int | None = None) -> bytes | None:
    """None unless there is such a file. One that is not the owner's may have been planted, and does not count."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
            status = os.fstat(file.fileno())
            return file.read(LARGEST_BYTES) if stat.S_ISREG(status.st_mode) and owner in (None, status.st_uid) else None
    except OSError as error:
        if owner is not None or isinstance(error, FileNotFoundError):
            return None
        raise from_os(error, "read", path) from None
