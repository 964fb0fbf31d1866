"""Sources as a mover needs to know them. These pass through Redis, so they hold no secret."""

from msgspec import Struct


class Mounted(Struct, frozen=True, tag=True):
    name: str
    root: str
    was_mounted: bool
    readable: tuple[str, ...]
    """Where links may lead."""
    writable: tuple[str, ...]
    closed: tuple[str, ...]
    """Stager's own directories and read-only sources, even if they lie inside `writable`."""


Pairs = tuple[tuple[str, str], ...]


class Access(Struct, frozen=True):
    """Where a user's credential for one source is to be found. With nothing set, they have none."""

    login: str | None = None
    """The stem of the files that `stager login` writes."""
    variables: Pairs | None = None
    """If WLCG's conventions apply, the job's variables that name files."""
    site: Pairs = ()
    """Each kind of the site's credential, and its file."""


class Remote(Struct, frozen=True, tag=True, kw_only=True):
    name: str
    root: str
    access: Access = Access()
    closed: tuple[str, ...] = ()
    """The other sources that lie inside this one."""
    guarded: tuple[str, ...] = ()
    """Those of them that take other credentials, and so cannot be read through this one."""
    redirects: tuple[str, ...] = ()
    ca_directory: str
    streams: int
    rate: float | None
    timeout_s: float


class Web(Remote, frozen=True):
    pass


class XRootD(Remote, frozen=True):
    pass


class S3(Remote, frozen=True):
    server: str
    region: str


class Door(Struct, frozen=True):
    url: str
    pool_group: str | None


class DCache(Remote, frozen=True):
    frontend: str | None
    namespace: str
    """The root's path as the frontend knows it."""
    pools: Pairs
    """Patterns of pool names, each with its site."""
    doors: tuple[Door, ...]
    full: float


class Rucio(Remote, frozen=True):
    server: str
    auth_server: str
    vo: str
    site: str | None
    rule: str | None
    rule_lifetime_s: float
    upload_to: str | None
    upload_lifetime_s: float | None
    full: float
    storage: tuple[Web | XRootD | DCache, ...]
    """The policy's sources in which replicas may lie."""
    speeds: tuple[tuple[str, float], ...]
    """The bytes a second that one stream has had from each origin."""


AnyRemote = Web | XRootD | S3 | DCache | Rucio
Endpoint = Mounted | AnyRemote
