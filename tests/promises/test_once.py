"""Jobs that want the same file at the same version share one transfer and one copy."""

import os
from pathlib import Path

from tests.rigs.cluster import BOB, eventually, read_tree, write_tree


def test_once_for_fifty_array_tasks(cluster):
    write_tree(cluster.work / "set", {f"f{n}": os.urandom(10_000) for n in range(100)})
    before = cluster.stats()

    job = cluster.finish(
        """
        #STAGER in set
        #STAGER out seen to=seen/%3a
        realpath $STAGER_DIR/set > $STAGER_DIR/seen
        """,
        "--array=1-50",
    )

    seen, after = read_tree(cluster.work / "seen"), cluster.stats()
    assert sorted(seen) == [f"{n:03}" for n in range(1, 51)]
    assert len(set(seen.values())) == 1
    assert after["bytes_fetched"] - before["bytes_fetched"] == 1_000_000
    assert after["requests"]["miss"] - before["requests"]["miss"] == 1
    assert len(cluster.report("status", job)) == 50


def test_once_for_two_users_who_ask_together_even_if_the_first_gives_up(cluster, slow):
    mounted = slow(write_tree(cluster.work / "set", {"file": b"x" * 6_000_000}), 1)
    script = f"#STAGER in {mounted} as=set\nwc -c < $STAGER_DIR/set/file"
    before = cluster.stats()["bytes_fetched"]
    first = cluster.submit(script)
    eventually(lambda: cluster.status(first).get("total_bytes"))
    second = cluster.submit(script, user=BOB)
    eventually(lambda: cluster.status(second).get("total_bytes"))

    cluster.run("scancel", first)
    cluster.stager("wait", second, user=BOB)

    assert cluster.output(second) == "6000000\n"
    assert cluster.status(second)["inputs"][0]["found"] == "joined"
    assert cluster.stats()["bytes_fetched"] - before == 6_000_000


def test_once_a_changed_tree_costs_only_its_changed_files(cluster):
    source = write_tree(cluster.work / "set", {f"d/f{n}": b"x" * 100_000 for n in range(10)})
    old = Path(cluster.prefetch(source)["path"])
    (source / "d/f0").write_bytes(b"y" * 5000)
    before = cluster.stats()

    again = cluster.prefetch(source)

    after, new = cluster.stats(), Path(again["path"])
    assert again["found"] == "partial"
    assert read_tree(new) == read_tree(source)
    assert (new / "d/f1").samefile(old / "d/f1")
    assert after["bytes_fetched"] - before["bytes_fetched"] == 5000
    assert after["tiers"]["fast"]["used_bytes"] - before["tiers"]["fast"]["used_bytes"] < 100_000


def test_once_for_overlapping_selections_whose_union_stays_charged(cluster):
    source = write_tree(cluster.work / "set", {"a/one": b"1" * 1_000_000, "b/two": b"2" * 2_000_000})
    before = cluster.stats()["bytes_fetched"]

    for part in ("a", ".", "b/two"):
        cluster.prefetch(source / part)

    assert cluster.stats()["bytes_fetched"] - before == 3_000_000
    for evicted, union_mb in (("a", 3), (".", 2), ("b/two", 0)):
        cluster.stager("cache", "unpin", source / evicted)
        cluster.stager("cache", "evict", source / evicted, user="root")
        assert cluster.stats()["tiers"]["fast"]["used_bytes"] // 1_000_000 == union_mb
