"""From the policy's sources to what a mover is told of them."""

import grp
import pwd
from contextlib import suppress
from typing import Any

from stager.config.service import Config
from stager.errors import Cause, StagerError
from stager.model import urls
from stager.model.endpoints import S3, Access, AnyRemote, DCache, Door, Endpoint, Mounted, Rucio, Web, XRootD
from stager.model.paths import within
from stager.model.records import Claim, Storage
from stager.policy.schema import Policy
from stager.policy.sources import SiteCredential, Source
from stager.state.store import Store
from stager.system import identity

_DCACHE_RATE = 200
"""From 11.2 its doors take 250 requests a second from one address."""
_STREAMS = {"http": 64, "xrootd": 192, "rucio": 128}
"""XRootD sends them all over one connection, and takes three round trips for a file."""
_NEW_SPEED_WEIGHT = 0.3


class Endpoints:
    def __init__(self, config: Config, policy: Policy, store: Store) -> None:
        self._config = config
        self._policy = policy
        self._store = store
        self._own = (config.root, *(tier.path for tier in policy.tiers.values()))
        self._paths = tuple(source.path for source in policy.sources.values() if source.path)

    @property
    def readable_by_outputs(self) -> tuple[str, ...]:
        """Where a link in a job's directory may lead."""
        return (*self._paths, *self._own)

    def source(self, name: str) -> Source:
        if name not in self._policy.sources:
            raise StagerError(Cause.NOT_ALLOWED, f"the policy no longer has the source {name}; use another")
        return self._policy.sources[name]

    def access(self, name: str, claim: Claim) -> Access:
        source = self.source(name)
        if source.site_credential and _admits(source.site_credential, claim):
            return Access(site=source.site_credential.files)
        if source.path or source.credential == "none":
            return Access()
        variables = claim.credential_files if source.credential == "user" else None
        return Access(self._config.login(claim.user.uid, name), variables)

    def for_claim(self, name: str, claim: Claim) -> Endpoint:
        return self.get(name, self.access(name, claim))

    def get(self, name: str, access: Access) -> Endpoint:
        source, sources = self.source(name), self._policy.sources.values()
        if not source.path:
            return self.remote(name, access)
        return Mounted(
            name=name,
            root=source.path,
            was_mounted=self._store.get(Storage(source.path)).mounted,
            readable=self._paths,
            writable=tuple(other.path for other in sources if other.path and other.writable),
            closed=(*self._own, *(other.path for other in sources if other.path and not other.writable)),
        )

    def remote(self, name: str, access: Access) -> AnyRemote:
        source = self.source(name)
        if source.kind == "s3":
            server = source.server or f"https://s3.{source.region}.amazonaws.com"
            return S3(server, source.region, **self._common(name, access))
        if source.kind != "rucio":
            return self._storage(name, access)
        assert source.server
        others = (other for other, found in self._policy.sources.items() if found.kind in ("http", "xrootd", "dcache"))
        return Rucio(
            server=source.server,
            auth_server=source.auth_server or source.server,
            vo=source.vo,
            site=source.site,
            rule=source.rule,
            rule_lifetime_s=source.rule_lifetime,
            upload_to=source.upload_to,
            upload_lifetime_s=source.upload_lifetime,
            full=source.full,
            storage=tuple(self._storage(other, Access()) for other in others),
            speeds=tuple(self._store.get(Storage(source.root)).speeds.items()),
            **self._common(name, access),
        )

    def _storage(self, name: str, access: Access) -> Web | XRootD | DCache:
        source, common = self.source(name), self._common(name, access)
        if source.kind != "dcache":
            return (Web if source.kind == "http" else XRootD)(**common)
        return DCache(
            frontend=source.frontend,
            namespace=(source.namespace or urls.split(source.root)[1]).rstrip("/"),
            pools=tuple(source.pools.items()),
            doors=tuple(Door(door.url, door.pool_group) for door in source.doors),
            full=source.full,
            **common,
        )

    def _common(self, name: str, access: Access) -> dict[str, Any]:
        source = self.source(name)
        inner = [o for o in self._policy.sources.values() if o is not source and within(o.root, source.root)]
        return {
            "name": name,
            "root": source.root,
            "access": access,
            "closed": tuple(other.root for other in inner),
            "guarded": tuple(other.root for other in inner if other.admission != source.admission),
            "redirects": source.redirects,
            "ca_directory": self._policy.ca_directory,
            "streams": source.streams or _STREAMS.get(source.kind, _STREAMS["http"]),
            "rate": source.rate or (_DCACHE_RATE if source.kind == "dcache" else None),
            "timeout_s": source.timeout,
        }

    def remember_mount(self, endpoint: Endpoint, mounted: bool) -> None:
        if isinstance(endpoint, Mounted) and mounted != endpoint.was_mounted:
            storage = self._store.get(Storage(endpoint.root))
            storage.mounted = mounted
            self._store.save(storage)

    def remember_speeds(self, endpoint: Endpoint, speeds: dict[str, float]) -> None:
        if isinstance(endpoint, Rucio):
            storage = self._store.get(Storage(endpoint.root))
            for origin, speed in speeds.items():
                known = storage.speeds.get(origin, speed)
                storage.speeds[origin] = known + _NEW_SPEED_WEIGHT * (speed - known)
            self._store.save(storage)


def _admits(credential: SiteCredential, claim: Claim) -> bool:
    groups = []
    for gid in identity.groups_of(claim.user) if credential.groups else ():
        with suppress(KeyError):
            groups.append(grp.getgrgid(gid).gr_name)
    with suppress(KeyError):
        return credential.admits(pwd.getpwuid(claim.user.uid).pw_name, groups, claim.account)
    return False
