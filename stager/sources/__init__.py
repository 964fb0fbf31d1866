"""The places that jobs stage from and to. One package a kind; `contract` says what each must do."""

from stager.credentials.secrets import KEYS, PROXY, TOKEN
from stager.model import urls
from stager.model.endpoints import S3, AnyRemote, DCache, Endpoint, Mounted, Rucio, Web, XRootD
from stager.sources.contract import Remote, Source
from stager.sources.dcache.store import DCacheStore
from stager.sources.http.client import Client
from stager.sources.http.xrdhttp import AnyWebDav
from stager.sources.posix import PosixSource
from stager.sources.remote.credential import Credential
from stager.sources.remote.source import StoreSource
from stager.sources.remote.store import Store
from stager.sources.rucio.source import RucioSource
from stager.sources.s3 import S3Store
from stager.sources.xrootd.store import XRootDStore


def connect(endpoint: Endpoint) -> Source:
    return PosixSource(endpoint) if isinstance(endpoint, Mounted) else connect_remote(endpoint)


def connect_remote(endpoint: AnyRemote) -> Remote:
    if isinstance(endpoint, S3):
        return StoreSource(endpoint, S3Store(endpoint, Credential(endpoint, [KEYS], ())))
    if isinstance(endpoint, Rucio):
        credential = Credential(endpoint, [TOKEN, PROXY, KEYS], ["rucio", urls.address(endpoint.server)[0]])
        credential.insist()
        return RucioSource(endpoint, credential, lambda storage: _store(storage, credential, forwards_token=False))
    credential = Credential(endpoint, [TOKEN, PROXY], [urls.address(endpoint.root)[0]])
    if isinstance(endpoint, DCache):
        credential.insist()
    return StoreSource(endpoint, _store(endpoint, credential, forwards_token=True))


def _store(endpoint: Web | XRootD | DCache, credential: Credential, forwards_token: bool) -> Store:
    match endpoint:
        case Web():
            return AnyWebDav(endpoint, Client(endpoint, credential, [endpoint.root], forwards_token))
        case XRootD():
            return XRootDStore(endpoint, credential)
        case DCache():
            return DCacheStore(endpoint, credential)
