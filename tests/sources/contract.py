"""Every kind of source, on one cluster. A new kind is one more entry in `grid` and in `place`."""

import os
from types import SimpleNamespace

import pytest

from tests.rigs.cluster import ALICE, BOB
from tests.rigs.dcache import dcache
from tests.rigs.rucio import rucio
from tests.rigs.s3 import s3
from tests.rigs.web import web
from tests.rigs.wire import wire
from tests.rigs.xrootd import xrootd
from tests.sources.grid import cluster_with, log_in
from tests.sources.places import AWKWARD, NEWLINE, NOT_UTF8, QUESTION, Dataset, Directory, Prefix

REMOTE = ["webdav", "xrootd-http", "xrootd", "s3", "dcache", "dcache-frontend", "rucio"]


@pytest.fixture(scope="module")
def grid(site):
    top, pki, start = site.top, site.pki, site.start
    (top / "pnfs").mkdir()
    g = SimpleNamespace(
        top=top,
        web=start(web(top / "web")),
        xrootd=start(xrootd(top / "xrootd", top / "exported")),
        s3=start(s3(top / "s3")),
        dcache=start(dcache(top / "pnfs", pki.certificate, pki.key, {"a": "alice", "b": "bob"})),
        rucio=start(rucio(top / "rucio", pki)),
    )
    ports = {"web": g.web.server_port, "xrootd": g.xrootd.port, "s3": g.s3.port}
    ports["pool"] = int(g.dcache.pool_address.split(":")[1])
    g.wires = {name: start(wire(port)) for name, port in ports.items()}
    at = {name: relay.address for name, relay in g.wires.items()}
    g.dcache.pool_address = at["pool"]
    g.rucio.add_rse("NEAR_SCRATCHDISK", [f"http://{at['xrootd']}/data/rse"], "HERE")
    door = {"kind": "dcache", "redirects": [at["pool"]], "rate": 5000}
    g.sources = {
        "webdav": {"url": f"dav://{at['web']}"},
        "xrootd-http": {"url": f"http://{at['xrootd']}/data"},
        "xrootd": {"url": f"root://{at['xrootd']}//data"},
        "s3": {"url": "s3://data", "server": f"http://{at['s3']}"},
        "dcache": {"url": g.dcache.doors[0], **door},
        "dcache-frontend": {"url": g.dcache.doors[1], "frontend": g.dcache.frontend, **door},
        "rucio": {"url": "rucio://", "server": g.rucio.url, "upload_to": "NEAR_SCRATCHDISK"},
    }
    g.cluster = start(cluster_with(top, pki, g.sources))
    return g


@pytest.fixture(params=["posix", *REMOTE])
def place(request, grid, cluster):
    kind, name, wires = request.param, "d" + os.urandom(4).hex(), grid.wires
    url = f"{grid.sources.get(kind, {}).get('url')}/{name}"
    for relay in wires.values():
        relay.mend()
    for user, account in ((ALICE, "alice"), (BOB, "bob")):
        if kind == "s3":
            keys = "[default]\naws_access_key_id = {}\naws_secret_access_key = {}\n".format(*grid.s3.keys)
            log_in(cluster, kind, user, keys=keys)
        elif kind == "rucio":
            log_in(cluster, kind, user, keys=f"[client]\nusername = {account}\npassword = {account}pw\n")
        elif kind.startswith("dcache"):
            log_in(cluster, kind, user, token=account[0])
    match kind:
        case "posix":
            return Directory(str(cluster.work / name), cluster.work / name, ALICE)
        case "webdav":
            return Directory(url, grid.web.root / name, wire=wires["web"])
        case "xrootd-http":
            return Directory(url, grid.top / "exported" / name, "xrootd", wires["xrootd"], [*AWKWARD, NOT_UTF8])
        case "xrootd":
            return Directory(url, grid.top / "exported" / name, "xrootd", wires["xrootd"], AWKWARD)
        case "s3":
            return Prefix(grid.s3, name, wires["s3"])
        case "rucio":
            return Dataset(grid.rucio, name, grid.top / "exported/rse", wires["xrootd"])
    return Directory(url, grid.top / "pnfs" / name, wire=wires["pool"], names=[*AWKWARD, QUESTION, NEWLINE])


remote = pytest.mark.parametrize("place", REMOTE, indirect=True)
