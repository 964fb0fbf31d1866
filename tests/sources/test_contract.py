"""What every kind of source does, through a real cluster. A new kind is one more entry in `place`."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.rigs.cluster import ALICE, BOB, eventually, read_tree
from tests.rigs.dcache import dcache
from tests.rigs.rucio import rucio
from tests.rigs.s3 import s3
from tests.rigs.web import web
from tests.rigs.wire import wire
from tests.rigs.xrootd import xrootd
from tests.sources.grid import MB, cluster_with, deliver, log_in, noise, refusal, staged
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


def sample(place):
    files = {name: os.fsencode(name) * 3 for name in place.names} | {"empty": b"", "large": noise(35 * MB + 1)}
    return files | ({f"{place.names[0]}.d/deep/{place.names[-2]}": b"nested"} if place.nests else {})


def test_a_tree_arrives_whole_and_is_then_a_hit_for_anyone_who_may_read_it(cluster, place):
    place.put(files := sample(place))

    first = cluster.prefetch(place.url)
    fetched = cluster.stats()["bytes_fetched"]
    second = cluster.prefetch(place.url + "/", user=BOB)
    alone = [cluster.prefetch(place.of(name)) for name in (place.names[0], place.names[-1], "empty")]

    assert read_tree(Path(first["path"])) == files
    assert (first["found"], second["found"], second["path"]) == ("miss", "hit", first["path"])
    assert [Path(one["path"]).read_bytes() for one in alone] == [files[place.names[0]], files[place.names[-1]], b""]
    assert cluster.stats()["bytes_fetched"] == fetched


def test_a_change_costs_only_the_changed_files(cluster, place):
    place.put({"same": noise(MB), "edited": b"old"}, age_s=7200)
    before = staged(cluster, place.url)
    fetched = cluster.stats()["bytes_fetched"]
    place.put(changes := {"added": b"12345"} | ({"edited": b"new"} if place.changes else {}))

    after = staged(cluster, place.url)

    assert read_tree(after) == {"same": noise(MB), "edited": b"old"} | changes
    assert read_tree(before) == {"same": noise(MB), "edited": b"old"}
    assert cluster.stats()["bytes_fetched"] - fetched == sum(map(len, changes.values()))


def test_a_listing_of_several_pages(cluster, place):
    place.put(files := {f"f{number}": b"%d" % number for number in range(1100)})

    assert read_tree(staged(cluster, place.url)) == files


def test_what_is_missing_is_named(cluster, place):
    place.put({"present": b"1"})

    message = refusal(cluster, place.of("absent"))

    assert message.startswith("stager: not-found: ")
    assert "/absent" in message


def test_outputs_arrive_whole_and_come_back(cluster, place):
    files = sample(place)
    if place.changes:
        place.put({"empty": b"is replaced", "other": b"stays"})

    _, done = deliver(cluster, files, f"out results to={place.url}", script="ln -s large results/link")

    assert done.returncode == 0, done.stderr
    expected = files | {"link": files["large"]} | ({"other": b"stays"} if place.changes else {})
    assert place.contents() == expected
    assert not place.unfinished(expected)
    assert read_tree(staged(cluster, place.url)) == expected


@remote
@pytest.mark.parametrize("fault", ["cut", "stall"])
def test_a_broken_download_is_resumed(cluster, place, fault):
    place.put({"large": (content := noise(40 * MB))})
    before = place.wire.carried["down"]
    place.wire.fault(fault, 30 * MB)

    assert (staged(cluster, place.url) / "large").read_bytes() == content
    assert place.wire.faults == 1
    assert place.wire.carried["down"] - before < 60 * MB


@remote
def test_a_corrupted_download_is_never_granted(cluster, place):
    place.put({"file": (content := noise(2 * MB)), "small": b"fine"})
    place.wire.fault("flip", MB, always=True)

    assert "should have the checksum" in refusal(cluster, place.url)
    place.wire.fault("flip", MB)
    assert read_tree(staged(cluster, place.url)) == {"file": content, "small": b"fine"}
    assert place.wire.faults == 1


@remote
def test_a_corrupted_upload_gets_no_name_and_nor_do_the_others(cluster, place):
    place.put({"other": b"stays"})
    place.wire.fault("flip", MB, "up", always=True)
    files = {"file": noise(2 * MB), "small": b"fine"}

    job, done = deliver(cluster, files, f"out results to={place.url}")

    assert done.stderr.startswith("stager: damaged: ")
    assert place.contents() == {"other": b"stays"}
    assert not place.unfinished(files)
    place.wire.fault("cut", MB, "up")
    cluster.stager("retry", job)
    assert place.contents() == files | {"other": b"stays"}
    assert not place.unfinished(files)


@remote
def test_an_upload_whose_mover_is_killed_leaves_nothing(cluster, place):
    place.put({"other": b"stays"})
    place.wire.fault("stall", 5 * MB, "up")
    job = cluster.submit(f"#STAGER out result into={place.url}\nhead -c 10M /dev/zero > $STAGER_DIR/result")
    eventually(lambda: place.wire.faults)

    assert "result" not in place.contents()
    for mover in cluster.movers():
        os.kill(mover, 9)
    cluster.stager("wait", job)
    assert place.contents() == {"other": b"stays", "result": bytes(10 * MB)}
    assert not place.unfinished(["result"])
