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

from stager.errors import Cause, StagerError
from stager.units import format_duration

TOKEN, PROXY, KEYS = KINDS = ("token", "proxy", "keys")

LARGEST_BYTES = 256 * 1024
_TOKEN = re.compile(r"[\w.~+/=:-]+", re.ASCII)
_AWS_KEYS = {"aws_access_key_id": "name", "aws_secret_access_key": "password", "aws_session_token": "session"}
_RUCIO_KEYS = {"username": "name", "password": "password", "account": "account"}


@dataclass(frozen=True)
class Secret:
    kind: str
    origin: str
    """Where it was found, in words that follow "the token"."""
    text: str = field(repr=False)
    expires_at: float | None = None
    audiences: tuple[str, ...] = ()
    keys: dict[str, str] = field(default_factory=dict, repr=False)
    for_rucio: bool = False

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


class _Unusable(Exception):
    """Its text is Stager's own, whereas a library's might quote the secret."""


def parse(kind: str, origin: str, data: bytes, profile: str | None = None) -> Secret:
    try:
        text = "\n".join(line.strip() for line in data.decode("utf-8-sig").strip().splitlines())
        if kind == KEYS:
            return _keys(origin, text, profile or "default")
        return (_token if kind == TOKEN else _proxy)(origin, text)
    except _Unusable as error:
        why = str(error)
    except UnicodeDecodeError:
        why = "save it as UTF-8 text"
    raise StagerError(Cause.BAD_INPUT, f"the {kind} {origin} cannot be used; {why}")


def _token(origin: str, text: str) -> Secret:
    if not _TOKEN.fullmatch(text):
        raise _Unusable("it must be one bearer token")
    if text.startswith("eyJ") and text.count(".") < 2:
        raise _Unusable("it is cut short; copy all of it")
    return Secret(TOKEN, origin, text, *_claims(text))


def _proxy(origin: str, text: str) -> Secret:
    with suppress(ValueError):
        if "PRIVATE KEY-----" in text and "ENCRYPTED" not in text:
            text = "".join(line + "\n" for line in text.splitlines() if line)
            chain = x509.load_pem_x509_certificates(text.encode())
            return Secret(PROXY, origin, text, min(link.not_valid_after_utc.timestamp() for link in chain))
    raise _Unusable("it must be certificates and a private key, in PEM")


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
    try:
        parser.read_string(text)
    except configparser.Error:
        raise _Unusable("it must be AWS's credentials file or a rucio.cfg, with 'name = value' in sections") from None
    for_rucio = "client" in parser
    section, names = ("client", _RUCIO_KEYS) if for_rucio else (profile, _AWS_KEYS)
    if section not in parser:
        raise _Unusable(f"it has no section [{section}]; for another of AWS's profiles, set $AWS_PROFILE")
    # AWS's keys have no quotes or spaces in them, and a password may.
    found = {name: parser[section].get(name, "") for name in names}
    found = {name: value if for_rucio else value.split()[0].strip("'\"") for name, value in found.items() if value}
    keys = {names[name]: value for name, value in found.items()}
    needed = list(names)[:2] if not for_rucio or keys.keys() & {"name", "password"} else ["account"]
    for name in needed:
        if name not in found:
            raise _Unusable(f"[{section}] lacks {name}")
    for name, value in found.items():
        if not (value.isascii() and value.isprintable()):
            raise _Unusable(f"its {name} is not plain ASCII")
    kept = f"[{'client' if for_rucio else 'default'}]\n" + "".join(f"{n} = {value}\n" for n, value in found.items())
    return Secret(KEYS, origin, kept, keys=keys, for_rucio=for_rucio)


def read(path: str, owner: int | None = None) -> bytes | None:
    """None unless such a file can be read. One that is not the owner's may have been planted, and does not count."""
    with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
        status = os.fstat(file.fileno())
        return file.read(LARGEST_BYTES) if stat.S_ISREG(status.st_mode) and owner in (None, status.st_uid) else None
    return None
