"""A real Rucio, whose RSEs lie on a real XRootD, on web servers that keep a log, and on the dCache stand-in."""

import os
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.rigs.cluster import ALICE, BOB, eventually, read_tree
from tests.rigs.dcache import dcache
from tests.rigs.rucio import rucio
from tests.rigs.web import web
from tests.rigs.xrootd import xrootd
from tests.sources.grid import cluster_with, deliver, lay, log_in, refusal, staged

EVERYTHING = "storage.read:/ storage.create:/ storage.modify:/"
SITES = {"HOME_SCRATCHDISK": "JSI", "NEAR_SCRATCHDISK": "ARNES", "FAR": "BNL", "TWIN": "SLAC", "VAULT": "JSI"}


@pytest.fixture(scope="module")
def grid(site):
    top, pki, start = site.top, site.pki, site.start
    g = SimpleNamespace(pki=pki, rucio=start(rucio(top / "rucio", pki)), webs={}, local={})
    for rse, place in SITES.items():
        g.webs[rse] = start(web(top / rse, pki))
        g.local[rse] = lay(top / rse / "rse", {})
        qos = "ssd" if rse.startswith("NEAR") else "hdd"
        g.rucio.add_rse(rse, [f"{g.webs[rse].url}/rse"], place, qos, tape=rse == "VAULT")
    for rse, distance in {"NEAR_SCRATCHDISK": 1, "FAR": 5, "TWIN": 5}.items():
        g.rucio.client.add_distance(rse, "HOME_SCRATCHDISK", {"distance": distance})
    g.xrootd = start(xrootd(top / "xrootd", top / "exported", pki))
    g.rucio.add_rse("SECURE", [f"roots://localhost:{g.xrootd.port}//data/rse"], "CERN")
    g.dcache = start(dcache(lay(top / "pnfs", {}), pki.certificate, pki.key, {}))
    g.rucio.add_rse("NORDIC", [f"{g.dcache.doors[0]}/disk"], "NDGF")
    g.rucio.add_rse("NORDIC_TAPE", [f"{g.dcache.doors[0]}/tape"], "NDGF", tape=True)
    g.local |= {"SECURE": top / "exported/rse", "NORDIC": top / "pnfs/disk", "NORDIC_TAPE": top / "pnfs/tape"}
    g.rucio.client.add_scope("root", "hot")
    g.rucio.client.add_scope("alice", "barred")
    catalogue = {"server": g.rucio.url, "site": "JSI"}
    sources = {
        "grid": {"url": "rucio://", "upload_to": "HOME_SCRATCHDISK|NEAR_SCRATCHDISK", **catalogue},
        "hot": {"url": "rucio://hot", "rule": "qos_class=ssd", "rule_lifetime": "1h", **catalogue},
        "barred": {"url": "rucio://barred", "upload_to": "FAR", **catalogue},
        "dav": {"url": f"davs://{g.xrootd.address}/data"},
        "ndgf": {
            "url": g.dcache.doors[0],
            "kind": "dcache",
            "frontend": g.dcache.frontend,
            "pools": {"si-*": "JSI", "pool-*": "NDGF"},
            "redirects": [g.dcache.pool_address],
        },
    }
    g.cluster = start(cluster_with(top, pki, sources))
    return g


def token_for(grid, account, scopes=EVERYTHING, **more):
    """Good at Rucio and at its storage."""
    token = grid.pki.token(account, scopes, **more)
    grid.rucio.admit_token(account, token)
    grid.dcache.tokens[token] = account
    return token


@pytest.fixture
def new(grid, cluster):
    for server in grid.webs.values():
        server.reset()
    for source in ("grid", "hot", "barred"):
        log_in(cluster, source, token=token_for(grid, "alice"))

    def register(*rses, count=1, scope="test", dataset=None):
        """A dataset's URL, and its files."""
        stem = os.urandom(4).hex()
        files = {f"{stem}.{number}": b"%b %d" % (stem.encode(), number) for number in range(count)}
        grid.rucio.register(scope, files, {rse: grid.local[rse] for rse in rses}, dataset or stem)
        return f"rucio://{scope}/{dataset or stem}", files

    return register


def read_from(grid):
    return [rse for rse, server in grid.webs.items() if server.gets()]


def replica(grid, rse, name):
    return grid.local[rse] / grid.rucio.path_of("test", name)


def test_a_job_from_rucio_to_webdav_a_second_user_and_an_expired_token(grid, cluster, new):
    url, files = new("SECURE", count=3)
    grid.xrootd.own()
    script = f"""
        #STAGER in {url} as=events
        #STAGER out all to=davs://{grid.xrootd.address}/data/results/%j.txt
        cat $STAGER_DIR/events/* > $STAGER_DIR/all
    """

    def run(user, token):
        for source in ("grid", "dav"):
            log_in(cluster, source, user, token=token)
        job = cluster.submit(script, user=user)
        return job, cluster.stager("wait", job, user=user, check=False).stderr

    def check(job, found):
        assert (grid.xrootd.data / f"results/{job}.txt").read_bytes() == b"".join(files.values())
        assert cluster.status(job)["inputs"][0]["found"] == found

    check(run(ALICE, token_for(grid, "alice"))[0], "miss")
    check(run(BOB, token_for(grid, "bob"))[0], "hit")
    _, said = run(BOB, token_for(grid, "bob", EVERYTHING.replace(":/", ":/results")))
    assert "denied: " in said
    assert "no replica of rucio://test/" in said

    log_in(cluster, "grid", token=token_for(grid, "alice", lifetime_s=3))
    time.sleep(3)
    job = cluster.submit(script)
    assert "the token from your login expired" in cluster.stager("wait", job, check=False).stderr
    assert "expired" in cluster.squeue(job, "Reason")
    log_in(cluster, "grid", token=token_for(grid, "alice"))
    cluster.stager("retry", job)
    cluster.stager("wait", job)
    check(job, "hit")


def test_a_proxy_serves_for_the_catalogue_and_its_storage_and_a_wrong_password_never_does(grid, cluster, new):
    url, files = new("SECURE")
    log_in(cluster, "grid", proxy=grid.pki.proxy("alice"))
    assert read_tree(staged(cluster, url)) == files

    url, _ = new("FAR")
    keys = "[client]\naccount = alice\nusername = alice\npassword = {}\n"
    log_in(cluster, "grid", keys=keys.format("alicepw"))
    staged(cluster, url)
    log_in(cluster, "grid", keys=keys.format("wrong"))
    assert "the keys" in refusal(cluster, url)
    log_in(cluster, "grid", token=token_for(grid, "alice"))
    assert "refuses the" in refusal(cluster, url)
    cluster.stager("logout", "grid")
    log_in(cluster, "grid", token=grid.pki.token("unknown"))
    assert "refuses the token" in refusal(cluster, url)


def test_a_file_is_one_object_in_every_dataset_and_container_and_from_every_replica(grid, cluster, new):
    (one, files), (two, more) = new("FAR", "TWIN", count=2), new("FAR")
    client, (shared, _) = grid.rucio.client, files
    client.attach_dids("test", two.rpartition("/")[2], [{"scope": "test", "name": shared}])
    client.add_container("test", box := f"box-{shared}")
    client.attach_dids("test", box, [{"scope": "test", "name": url.rpartition("/")[2]} for url in (one, two)])
    fetched = cluster.stats()["files_fetched"]

    paths = [staged(cluster, one)]
    (used,) = read_from(grid)
    replica(grid, used, shared).unlink()
    paths += [staged(cluster, url) for url in (two, f"rucio://test:{box}")]

    assert read_tree(paths[2]) == files | more
    assert {(path / shared).stat().st_ino for path in paths} == {
        staged(cluster, f"rucio://test/{shared}").stat().st_ino
    }
    assert cluster.stats()["files_fetched"] - fetched == 3


@pytest.mark.parametrize(
    ("rses", "best"),
    [
        (["VAULT", "FAR"], "FAR"),
        (["FAR", "NEAR_SCRATCHDISK", "HOME_SCRATCHDISK"], "HOME_SCRATCHDISK"),
        (["FAR", "NEAR_SCRATCHDISK"], "NEAR_SCRATCHDISK"),
        (["VAULT"], "VAULT"),
    ],
)
def test_the_closest_replica_on_disk_is_read(grid, cluster, new, rses, best):
    url, files = new(*rses)

    assert read_tree(staged(cluster, url)) == files
    assert read_from(grid) == [best]


def test_a_dcache_pool_at_this_site_is_closer_than_its_rse(grid, cluster, new):
    url, (here, there) = new("NEAR_SCRATCHDISK", "NORDIC", count=2)
    grid.dcache.place(f"/disk/{grid.rucio.path_of('test', here)}", "si-1")

    staged(cluster, url)

    assert [seen.path.rpartition("/")[2] for seen in grid.webs["NEAR_SCRATCHDISK"].gets()] == [there]


def test_of_two_that_are_as_close_the_faster_is_read(grid, cluster, new):
    for slow, fast in (("FAR", "TWIN"), ("TWIN", "FAR")):
        for _ in range(12):
            for server in grid.webs.values():
                server.reset()
            grid.webs[slow].intercept = lambda _: time.sleep(0.3)
            for rse in (slow, fast):
                staged(cluster, new(rse)[0])
            grid.webs[slow].log.clear()
            staged(cluster, new(slow, fast)[0])
            if not grid.webs[slow].gets():
                break

        assert not grid.webs[slow].gets()


def test_missing_corrupt_and_unreachable_replicas_are_passed_over(grid, cluster, new):
    url, files = new("HOME_SCRATCHDISK", "NEAR_SCRATCHDISK", "FAR", count=3)
    missing, corrupt, short = files
    replica(grid, "HOME_SCRATCHDISK", missing).unlink()
    replica(grid, "HOME_SCRATCHDISK", corrupt).write_bytes(files[corrupt].upper().replace(b" ", b"_"))
    replica(grid, "HOME_SCRATCHDISK", short).write_bytes(b"1")
    grid.webs["NEAR_SCRATCHDISK"].intercept = lambda _: (503, {}, b"")

    assert read_tree(staged(cluster, url)) == files


def test_a_file_with_no_good_replica_fails_its_dataset(grid, cluster, new):
    url, (name, _) = new("FAR", count=2)
    replica(grid, "FAR", name).unlink()
    assert f"no replica of rucio://test/{name} can be read. FAR: " in refusal(cluster, url)

    grid.rucio.client.update_replicas_states("FAR", [{"scope": "test", "name": name, "state": "C"}])
    assert f"rucio://test/{name} has no replica" in refusal(cluster, url)


def test_an_rse_that_is_closed_for_reading_is_left_alone(grid, cluster, new):
    url, _ = new("NEAR_SCRATCHDISK", "FAR")
    grid.rucio.client.update_rse("NEAR_SCRATCHDISK", {"availability_read": False})
    try:
        staged(cluster, url)
    finally:
        grid.rucio.client.update_rse("NEAR_SCRATCHDISK", {"availability_read": True})

    assert read_from(grid) == ["FAR"]


def test_a_replica_on_a_declared_dcaches_tape_is_recalled(grid, cluster, new):
    url, files = new("NORDIC_TAPE", count=2)
    paths = [f"/tape/{grid.rucio.path_of('test', name)}" for name in files]
    for path in paths:
        grid.dcache.to_tape(path)

    assert read_tree(staged(cluster, url)) == files
    assert sorted(grid.dcache.stage_requests[-1]) == sorted(paths)
    eventually(lambda: not grid.dcache.pins())


def test_the_calls_to_the_catalogue_do_not_grow_with_the_files(grid, cluster, new):
    url, files = new("FAR", "NEAR_SCRATCHDISK", count=1000)
    before = len(grid.rucio.calls())

    assert read_tree(staged(cluster, url)) == files
    assert len(grid.rucio.calls()) - before <= 7


def test_a_rule_is_asked_for_and_waited_for(grid, cluster, new):
    url, files = new("FAR", count=2, scope="hot")
    client, name = grid.rucio.client, url.rpartition("/")[2]
    job = cluster.submit(f"#STAGER in {url} as=set\ncat $STAGER_DIR/set/*")

    eventually(lambda: "waiting for 2 files to be replicated" in (cluster.status(job)["activity"] or ""))
    (rule,) = client.list_did_rules("hot", name)
    assert (rule["account"], rule["rse_expression"]) == ("alice", "qos_class=ssd")
    assert 3590 < (rule["expires_at"] - rule["created_at"]).total_seconds() < 3610
    lay(grid.local["NEAR_SCRATCHDISK"], {grid.rucio.path_of("hot", file): data for file, data in files.items()})
    client.update_replicas_states("NEAR_SCRATCHDISK", [{"scope": "hot", "name": file, "state": "A"} for file in files])
    cluster.stager("wait", job)

    assert cluster.output(job).encode() == b"".join(files.values())
    assert read_from(grid) == ["NEAR_SCRATCHDISK"]


@pytest.mark.parametrize(("used", "rse"), [(50, "HOME_SCRATCHDISK"), (95, "NEAR_SCRATCHDISK")])
def test_outputs_go_to_the_closest_rse_that_is_not_too_full(grid, cluster, new, used, rse):
    client, name = grid.rucio.client, os.urandom(4).hex()
    client.set_rse_usage("HOME_SCRATCHDISK", "storage", used * 10**9, (100 - used) * 10**9)

    _, done = deliver(cluster, {f"{name}/a": b"1"}, f"out results to=rucio://user.alice/{name}")

    assert done.returncode == 0, done.stderr
    (file,) = client.list_replicas([{"scope": "user.alice", "name": name}])
    assert (file["name"], file["adler32"], list(file["rses"])) == (f"{name}.a", "00320032", [rse])
    assert [rule["rse_expression"] for rule in client.list_did_rules("user.alice", f"{name}.a")] == [rse]
    assert Path(grid.local[rse], grid.rucio.path_of("user.alice", f"{name}.a")).read_bytes() == b"1"


def test_a_registered_file_is_never_replaced(grid, cluster, new):
    name = os.urandom(4).hex()
    line = f"out results/* into=rucio://user.alice/{name}"
    for content, outcome in ((b"1", ""), (b"1", ""), (b"2", "never replaces it"), (b"longer", "never replaces it")):
        said = deliver(cluster, {f"{name}.f": content}, line)[1].stderr

        assert outcome in said if outcome else not said
    assert read_tree(staged(cluster, f"rucio://user.alice/{name}")) == {f"{name}.f": b"1"}
    assert not [path for top in grid.local.values() for path in top.rglob(".stager*")]


def test_files_that_cannot_be_registered_are_taken_back_and_no_others(grid, cluster, new):
    grid.rucio.register("barred", {"known": b"1"}, {"FAR": grid.local["FAR"]})

    _, done = deliver(cluster, {"known": b"1", "new": b"2"}, "out results to=rucio://barred/set")

    assert "can not add file replicas on FAR" in done.stderr
    assert list(read_tree(grid.local["FAR"] / "barred")) == [grid.rucio.path_of("barred", "known").partition("/")[2]]


@pytest.mark.parametrize(
    ("url", "why"),
    [("user.bob/set", "the scope is not one of account alice's"), ("user.alice/my%20run", "does not allow the name")],
)
def test_a_destination_that_rucio_would_refuse_holds_the_job(cluster, new, url, why):
    job = cluster.submit(f"#STAGER out r into=rucio://{url}\ntrue")

    assert why in cluster.reaches(job, "stage-in-failed")["error"]["message"]
