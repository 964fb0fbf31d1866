"""dCache's own ways, against the stand-in in tests/rigs/dcache."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.rigs.cluster import BOB, eventually, read_tree
from tests.rigs.dcache import dcache
from tests.sources.grid import cluster_with, deliver, lay, log_in, refusal, staged

TB = 10**12
both = pytest.mark.parametrize("source", ["full", "bare"])


@pytest.fixture(scope="module")
def grid(site):
    top = site.top
    for area in ("full", "bare", "open", "paced"):
        lay(top / "pnfs" / area, {})
    d = site.start(dcache(top / "pnfs", site.pki.certificate, site.pki.key, {"a": "alice", "b": "bob"}))
    common = {"kind": "dcache", "redirects": [d.pool_address]}
    doors = [{"url": f"{door}/full", "pool_group": group} for door, group in zip(d.doors, ("near", "far"), strict=True)]
    more = {
        "full": {"frontend": d.frontend, "pools": {"si-*": "JSI", "pool-*": "NDGF"}, "doors": doors, "rate": 5000},
        "bare": {"rate": 5000},
        "open": {"frontend": d.frontend, "authorise": "listing", "rate": 5000},
        "paced": {},
    }
    sources = {name: {"url": f"{d.doors[0]}/{name}", **common, **keys} for name, keys in more.items()}
    return SimpleNamespace(d=d, top=top, pki=site.pki, cluster=site.start(cluster_with(top, site.pki, sources)))


@pytest.fixture
def d(grid, cluster):
    d = grid.d
    d.tape_running, d.requests_per_s, d.pool_groups = True, None, {"near": (TB, TB), "far": (TB, TB)}
    d.log.clear()
    d.stage_requests.clear()
    d.unblock()
    yield d
    cluster.run("scancel", "--partition=main", user="root")
    eventually(lambda: not d.pins())


@pytest.fixture
def make(grid, cluster, d):
    def directory(source, files, on_tape=()):
        """Its URL and its path in the namespace."""
        path = f"/{source}/{os.urandom(4).hex()}"
        lay(grid.top / "pnfs" / path[1:], files)
        for name in on_tape:
            d.to_tape(f"{path}/{name}")
        log_in(cluster, source, token="a")
        log_in(cluster, source, BOB, token="b")
        return d.doors[0] + path, path

    return directory


def test_pools_see_no_token_and_logs_no_uuid(cluster, d, make):
    url, path = make("full", {"a": b"1", "b": b"2"})
    d.place(f"{path}/a", "si-1", "pool-a")

    job, done = deliver(cluster, {"c": b"3"}, f"in {url}; out results to={url}")

    assert done.returncode == 0
    at_pools = [seen for seen in d.log if seen.server == "pool"]
    assert {seen.method for seen in at_pools} == {"GET", "PUT"}
    assert not [seen for seen in at_pools if seen.headers.get("Authorization")]
    assert "uuid" not in "".join(cluster.sandbox.daemon(name).log.read_text() for name in ("serve", "worker"))
    assert cluster.status(job)["inputs"][0]["whereabouts"] == {"site JSI": 1, "site NDGF": 2, "QoS disk": 2}


def test_tape_is_recalled_in_bulk_while_nothing_is_held_and_then_released(cluster, d, make):
    files = {f"f{number}": b"%d" % number for number in range(620)}
    url, path = make("full", files | {"online": b""}, on_tape=files)
    d.tape_running = False
    jobs = cluster.submit(f"#STAGER in {url} as=set\nls $STAGER_DIR/set/ | wc -l", "--array=1-3", "--output=count-%a")

    eventually(lambda: "waiting for 620 files to come from tape" in cluster.stager("status", jobs).stdout)
    eventually(lambda: len(d.stage_requests) == 2 and not cluster.movers())
    assert cluster.stats()["tiers"]["fast"]["used_bytes"] == 0
    assert not [seen for seen in d.log if seen.method == "GET" and seen.path.startswith(path)]
    d.tape_running = True
    cluster.stager("wait", jobs)

    assert (cluster.work / "count-3").read_text() == "621\n"
    assert sorted(map(len, d.stage_requests)) == [120, 500]
    assert [seen for seen in d.log if "/release/" in seen.path]


def test_without_a_frontend_tape_is_recognised_and_not_read(cluster, d, make):
    url, _ = make("bare", {"a": b"1"}, on_tape="a")

    assert "give the source its 'frontend'" in refusal(cluster, url)
    assert {seen.method for seen in d.log} == {"PROPFIND"}


def test_a_recall_outlives_the_service_and_ends_with_its_job(cluster, d, make):
    url, _ = make("full", {"a": b"1"}, on_tape="a")
    d.tape_running = False
    job = cluster.submit(f"#STAGER in {url}\ntrue")

    def polled():
        d.log.clear()
        eventually(lambda: [seen for seen in d.log if seen.method == "GET" and "/tape/stage/" in seen.path])
        eventually(lambda: "from tape" in cluster.status(job)["activity"])

    polled()
    cluster.kill("serve")
    cluster.sandbox.start("serve")
    polled()
    cluster.run("scancel", job)

    eventually(lambda: [seen for seen in d.log if seen.path.endswith("/cancel")])
    assert len(d.stage_requests) == 1


def test_a_file_that_leaves_the_disk_during_a_recall_is_recalled_too(cluster, d, make):
    url, path = make("full", {"a": b"1", "b": b"2"}, on_tape="a")
    d.tape_running = False
    job = cluster.submit(f"#STAGER in {url} as=set\ncat $STAGER_DIR/set/*")
    eventually(lambda: d.stage_requests)
    d.to_tape(f"{path}/b")
    d.tape_running = True

    cluster.stager("wait", job)

    assert cluster.output(job) == "12"
    assert d.stage_requests == [[f"{path}/a"], [f"{path}/b"]]


def test_a_file_that_tape_cannot_give_is_named(cluster, d, make):
    url, path = make("full", {"good": b"1", "bad": b"2"}, on_tape=["good", "bad"])
    d.tape_fails.add(f"{path}/bad")

    assert f"cannot recall {path}/bad" in refusal(cluster, url)


def test_a_hit_on_tape_takes_a_recall_unless_listing_is_enough(cluster, d, make):
    for source, recalls in (("open", 0), ("full", 1)):
        url, path = make(source, {"a": b"1"})
        staged(cluster, url)
        d.to_tape(f"{path}/a")

        assert cluster.prefetch(url, user=BOB)["found"] == "hit"
        assert len(d.stage_requests) == recalls


@both
def test_what_a_user_may_not_read_or_list_is_refused_though_cached(cluster, d, make, source):
    url, path = make(source, {"private": b"1", "closed/file": b"2"})
    staged(cluster, url)

    d.restrict(f"{path}/closed", "alice")
    assert "cannot list" in refusal(cluster, f"{url}/closed", BOB)
    d.restrict(f"{path}/private", "alice")
    assert "refuses the token" in refusal(cluster, f"{url}/private", BOB)


def test_a_job_waits_for_a_pool_that_is_down(cluster, d, make):
    url, path = make("full", {"a": b"1"})
    d.place(f"{path}/a")
    job = cluster.submit(f"#STAGER in {url}/a\ncat $STAGER_DIR/a")

    eventually(lambda: "a pool that is down" in (cluster.status(job)["activity"] or ""))
    d.place(f"{path}/a", "pool-a")
    cluster.stager("wait", job)
    assert cluster.output(job) == "1"


def test_an_expired_token_is_never_sent(grid, cluster, d, make):
    url, _ = make("bare", {"a": b"1"})
    (login,) = (path for path in cluster.sandbox.top.glob("jobs/.logins/*/bare.token") if path.read_text() == "a")
    login.write_text(grid.pki.token("a", lifetime_s=-1))

    assert refusal(cluster, url).startswith("stager: expired: ")
    assert not d.log


def test_the_doors_rate_limit_is_kept(cluster, d, make):
    url, _ = make("paced", files := {f"f{number}": b"1" for number in range(600)})
    d.requests_per_s = 250

    assert read_tree(Path(staged(cluster, url))) == files
    assert sum(seen.status == 429 for seen in d.log) < 60


@pytest.mark.parametrize(
    ("near_free", "far_free", "door"), [(0.2, 0.9, "door0"), (0.05, 0.9, "door1"), (0.05, 0.02, "door0")]
)
def test_outputs_take_the_closest_door_that_is_not_too_full(grid, cluster, d, make, near_free, far_free, door):
    url, path = make("full", {})
    d.pool_groups = {"near": (TB, int(near_free * TB)), "far": (TB, int(far_free * TB))}

    assert deliver(cluster, {"a": b"1"}, f"out results to={url}")[1].returncode == 0
    assert [seen.server for seen in d.log if seen.method == "PUT" and seen.server != "pool"][-1] == door
    assert read_tree(grid.top / "pnfs" / path[1:]) == {"a": b"1"}
