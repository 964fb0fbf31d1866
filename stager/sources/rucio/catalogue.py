"""A Rucio client for one user, which keeps no token, retries nothing and follows no redirect."""

import logging
import os
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urljoin

import requests
from requests.adapters import HTTPAdapter
from rucio.client import Client
from rucio.common import exception

from stager.credentials.secrets import KEYS, PROXY, TOKEN
from stager.errors import Cause, StagerError
from stager.model.endpoints import Rucio
from stager.sources.http.client import unavailable
from stager.sources.http.curl import is_certificate_refused
from stager.sources.remote.bounds import untrusted
from stager.sources.remote.credential import Credential
from stager.system import identity

_CAUSES: dict[tuple[type[Exception], ...], Cause] = {
    (exception.DataIdentifierNotFound, exception.ScopeNotFound): Cause.NOT_FOUND,
    (exception.AccessDenied,): Cause.DENIED,
    (exception.InsufficientAccountLimit, exception.RSEOverQuota): Cause.NOT_ALLOWED,
    (exception.InvalidObject, exception.InputValidationError): Cause.BAD_INPUT,
    (exception.InvalidRSEExpression, exception.InsufficientTargetRSEs, exception.RSENotFound): Cause.BAD_SETUP,
    (exception.DataIdentifierAlreadyExists, exception.FileConsistencyMismatch): Cause.CONFLICT,
    (exception.UnsupportedOperation,): Cause.CONFLICT,
    (exception.RuleNotFound,): Cause.DAMAGED,
}
_SLOWER = 10
"""A catalogue thinks for longer than a storage server."""


class _Adapter(HTTPAdapter):
    def init_poolmanager(self, *arguments: Any, **options: Any) -> None:
        # The system's CAs. The site's directory is added to them for each connection.
        super().init_poolmanager(*arguments, **options, ssl_context=ssl.create_default_context())


def _vet(response: requests.Response, **_: object) -> None:
    origin = "/".join(response.url.split("/")[:3])
    if outage := unavailable(origin, response.status_code, response.headers.get("retry-after")):
        raise outage
    # The client would take this for a lapsed token.
    if response.headers.get("ExceptionClass") == "AccessDenied":
        raise exception.AccessDenied(response.headers.get("ExceptionMessage"))
    # A redirect would take the token's header along.
    if response.is_redirect and not urljoin(response.url, response.headers["location"]).startswith(origin + "/"):
        raise StagerError(Cause.BAD_SETUP, f"{origin} redirects; an admin must give the source its final 'server'")


class _Client(Client):  # type: ignore[misc]
    AUTH_RETRIES = 0

    def __init__(self, token: str | None, **options: object) -> None:
        self._token = token
        self._session = requests.Session()
        self._session.mount("https://", _Adapter())
        self._session.hooks["response"].append(_vet)
        super().__init__(**options)

    @property
    def session(self) -> requests.Session:
        return self._session

    @session.setter
    def session(self, _: requests.Session) -> None:
        """The client would start a plain one."""

    # Its cache of tokens goes by the account's name alone, and would let one user pass for another.
    def _BaseClient__read_token(self) -> bool:
        self.auth_token = self._token or ""
        return bool(self._token)

    def _BaseClient__write_token(self) -> None:
        pass

    def _BaseClient__get_token_oidc(self) -> bool:
        """It would ask for a browser."""
        return False


class Catalogue:
    def __init__(self, endpoint: Rucio, credential: Credential) -> None:
        self._endpoint = endpoint
        self._credential = credential
        self._client: _Client | None = None
        self._log = _LastWord()

    @contextmanager
    def asking(self, what: str) -> Iterator[Client]:
        """Answers are streamed, so read them inside the block."""
        identity.be_user()
        try:
            self._client = self._client or self._log_in(what)
            yield self._client
        except (exception.CannotAuthenticate, exception.IdentityError):
            raise self._credential.refusal(what, with_keys=True) from None
        except exception.ServerConnectionException:
            raise self._unreachable() from None
        except exception.RucioException as error:
            if isinstance(error, exception.InvalidObject) and (name := re.search("('.*') does not match", str(error))):
                raise StagerError(
                    Cause.BAD_INPUT, f"{what}: Rucio does not allow the name {name[1]}; use letters, digits and ._-"
                ) from None
            cause = next((cause for kinds, cause in _CAUSES.items() if isinstance(error, kinds)), Cause.IO)
            raise StagerError(cause, f"{what}: {' '.join(str(error).split())[:400]}") from None
        except (requests.RequestException, ValueError) as error:
            raise StagerError(Cause.IO, f"{what}: Rucio's answer broke off ({type(error).__name__})") from None

    def _unreachable(self) -> StagerError:
        # The client swallows the reason, and only logs it.
        if "CERTIFICATE_VERIFY_FAILED" in self._log.last:
            return untrusted(self._endpoint, self._endpoint.server, "its CA is unknown")
        if is_certificate_refused(self._log.last):
            return self._credential.refusal(f"cannot use {self._endpoint.server}")
        return StagerError(Cause.OUTAGE, f"{self._endpoint.server} does not answer")

    def _log_in(self, what: str) -> _Client:
        endpoint, credential = self._endpoint, self._credential
        token, proxy, secret = credential.get(TOKEN), credential.get(PROXY), credential.get(KEYS)
        keys = secret.keys if secret else {}
        bearer, creds = None, dict[str, object]()
        if "password" in keys:
            kind, creds = "userpass", {"username": keys["name"], "password": keys["password"]}
        elif proxy:
            kind, creds = "x509_proxy", {"client_proxy": proxy.as_file}
        elif token:
            kind, bearer = "oidc", token.text
        else:
            raise credential.refusal(what)
        return _Client(
            bearer, rucio_host=endpoint.server, auth_host=endpoint.auth_server, account=keys.get("account", ""),
            auth_type=kind, creds=creds, vo=endpoint.vo, timeout=endpoint.timeout_s * _SLOWER, logger=self._log,
            ca_cert=endpoint.ca_directory if os.path.isdir(endpoint.ca_directory) else True,
        )  # fmt: skip


class _LastWord(logging.Logger):
    """Keeps the client's last error, and logs nothing: its debug lines hold passwords."""

    def __init__(self) -> None:
        super().__init__("rucio", logging.ERROR)
        self.last = ""

    def handle(self, record: logging.LogRecord) -> None:
        self.last = record.getMessage()
