"""The policy's sources."""

import os
import re
from collections.abc import Collection
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from stager.config.yamlfile import AbsolutePath, Duration, Name, Section
from stager.credentials import kinds_for
from stager.model import urls

Kind = Literal["posix", "http", "dcache", "xrootd", "s3", "rucio"]

_KINDS: dict[str, tuple[Kind, ...]] = {
    "https": ("http", "dcache"),
    "http": ("http", "dcache"),
    "root": ("xrootd",),
    "roots": ("xrootd",),
    "s3": ("s3",),
    "rucio": ("rucio",),
}
_REMOTE = {"url", "credential", "authorise", "redirects", "streams", "rate", "timeout"}
_KEYS: dict[Kind, set[str]] = {
    "posix": {"path"},
    "http": _REMOTE,
    "xrootd": _REMOTE,
    "s3": _REMOTE | {"server", "region"},
    "dcache": _REMOTE | {"frontend", "namespace", "pools", "doors", "full"},
    "rucio": _REMOTE | {"server", "auth_server", "vo", "site", "rule", "rule_lifetime",
                        "upload_to", "upload_lifetime", "full"},
}  # fmt: skip


def _url(text: str) -> str:
    if not urls.is_url(text):
        raise ValueError("write a URL, like https://HOST/PATH; a directory goes under 'path'")
    return urls.canonical(text)


def _web_url(text: str) -> str:
    if not urls.is_url(text) or urls.scheme_of(url := urls.canonical(text)) not in ("https", "http"):
        raise ValueError("write an https:// URL")
    return url


def _host_pattern(text: str) -> str:
    if not re.fullmatch(r"([\w.*-]+|\[[0-9a-fA-F:.*]+\])(:[0-9*]+)?", text):
        raise ValueError("write a host, like pool1.example.org, *.example.org or HOST:PORT")
    return text


def _share(value: object) -> float:
    match = re.fullmatch(r"(100|[0-9]{1,2}(?:\.[0-9]+)?)\s*%", str(value).strip())
    if not match:
        raise ValueError("write a percentage, like 90%")
    return float(match[1]) / 100


WebUrl = Annotated[str, AfterValidator(_web_url)]
HostPattern = Annotated[str, AfterValidator(_host_pattern)]


class SiteCredential(Section):
    token: AbsolutePath | None = None
    proxy: AbsolutePath | None = None
    keys: AbsolutePath | None = None
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    accounts: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not self.files:
            raise ValueError("name the file of its token, proxy or keys")
        if not (self.users or self.groups or self.accounts):
            raise ValueError("name the users, groups or accounts that may use it")
        return self

    @property
    def files(self) -> tuple[tuple[str, str], ...]:
        return tuple((kind, path) for kind in ("token", "proxy", "keys") if (path := getattr(self, kind)))

    def admits(self, user: str, groups: Collection[str], account: str | None) -> bool:
        accounts = [name.lower() for name in self.accounts]
        return user in self.users or not set(groups).isdisjoint(self.groups) or (account or "").lower() in accounts


class Door(Section):
    url: WebUrl
    pool_group: str | None = None


class Source(Section):
    path: AbsolutePath | None = None
    url: Annotated[str, AfterValidator(_url)] | None = None
    kind: Kind = "posix"
    access: Literal["read", "write"] = "write"

    credential: Literal["user", "login", "none"] = "user"
    site_credential: SiteCredential | None = None
    authorise: Literal["files", "listing"] = "files"
    redirects: tuple[HostPattern, ...] = ()
    streams: Annotated[int, Field(gt=0, le=1024)] | None = None
    rate: Annotated[float, Field(gt=0)] | None = None
    timeout: Annotated[Duration, Field(ge=1, le=3600)] = 60

    server: WebUrl | None = None
    region: Name = "us-east-1"

    frontend: WebUrl | None = None
    namespace: AbsolutePath | None = None
    pools: dict[str, Name] = Field(default_factory=dict)
    doors: tuple[Door, ...] = ()
    full: Annotated[float, BeforeValidator(_share)] = 0.9

    auth_server: WebUrl | None = None
    vo: Name = "def"
    site: Name | None = None
    rule: str | None = None
    rule_lifetime: Annotated[Duration, Field(ge=1)] = 2 * 86400
    upload_to: str | None = None
    upload_lifetime: Annotated[Duration, Field(ge=1)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _kind_by_scheme(cls, data: Any) -> Any:
        if isinstance(data, dict) and "kind" not in data:
            scheme = urls.plain_scheme(urls.scheme_of(str(data.get("url", ""))))
            return {**data, "kind": _KINDS.get(scheme, ["posix"])[0]}
        return data

    @model_validator(mode="after")
    def _suits_its_kind(self) -> Self:
        if (self.path is None) == (self.url is None):
            raise ValueError("give it either a 'path' or a 'url'")
        if self.kind not in (kinds := _KINDS[urls.scheme_of(self.url)] if self.url else ("posix",)):
            raise ValueError(f"its {'url' if self.url else 'path'} is not of kind {self.kind}; use: {', '.join(kinds)}")
        known = _KEYS[self.kind] | {"kind", "access", *(["site_credential"] if self.url else [])}
        for key in sorted(self.model_fields_set - known):
            raise ValueError(f"'{key}' means nothing for a source of kind {self.kind}; remove it, or set 'kind'")
        for kind, _ in self.site_credential.files if self.site_credential else ():
            if kind not in (usable := kinds_for(self.kind)):
                raise ValueError(f"a source of kind {self.kind} takes no {kind}; use: {', '.join(usable)}")
        if self.kind == "rucio" and (not self.server or urls.split(self.root)[1]):
            raise ValueError("write url: rucio:// or rucio://SCOPE, and give Rucio's own URL as 'server'")
        for url in filter(None, (self.server, self.auth_server) if self.kind == "rucio" else ()):
            if not urls.is_private(url):
                raise ValueError(f"passwords and tokens would travel to {url} in the clear; use https://")
        if not self.frontend and (self.pools or any(door.pool_group for door in self.doors)):
            raise ValueError("only dCache's frontend knows of pools; give its URL as 'frontend'")
        return self

    @property
    def root(self) -> str:
        return self.path or self.url or ""

    @property
    def admission(self) -> object:
        """All that decides who may read."""
        return self.credential, self.site_credential, self.authorise, self.server

    @property
    def writable(self) -> bool:
        return self.access == "write" and (self.kind != "rucio" or bool(self.upload_to))

    @cached_property
    def spellings(self) -> set[str]:
        """Slurm gives working directories with links resolved, so both spellings name the source."""
        return {self.path, os.path.realpath(self.path)} if self.path else {self.root}
