"""A tier never exceeds its bytes or files, and nothing in use is evicted."""

from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.rigs import mounts
from tests.rigs.cluster import cluster_in, eventually, give, public_directory, read_tree, write_tree

MIB = 1024**2


@pytest.fixture(scope="module")
def shared_cluster(users):
    """The file system is exactly as large as the tier, so that overstepping would fail."""
    policy = "tiers: {{fast: {{path: {top}/tier, capacity: 10M, files: 200}}}}\nkeep_failed: 4s"
    with ExitStack() as stack:
        top = stack.enter_context(public_directory())
        stack.enter_context(mounts.tmpfs(top / "tier", "size=10M"))
        yield stack.enter_context(cluster_in(top, policy))


def datasets(cluster, names, files, size_bytes):
    return [write_tree(cluster.work / name, {f"f{n}": b"x" * size_bytes for n in range(files)}) for name in names]


def cached(cluster):
    return sorted(Path(entry["source"]).name for entry in cluster.report("cache", "ls"))


@pytest.mark.parametrize(("files", "size_bytes"), [(4, MIB), (80, 1)], ids=["bytes", "files"])
def test_nothing_left_but_the_recently_used(cluster, files, size_bytes):
    a, b, c = datasets(cluster, "abc", files, size_bytes)

    for source in (a, b, a, c):
        cluster.prefetch(source, "--pin", "0")

    assert cached(cluster) == ["a", "c"]


def test_nothing_left_to_evict_means_waiting_with_no_node(cluster):
    a, _ = datasets(cluster, "ab", 6, MIB)
    first = cluster.submit("#STAGER in a\nuntil [ -e go ]; do sleep 0.1; done; diff -r a $STAGER_DIR/a")
    cluster.reaches(first, "running")

    second = cluster.submit("#STAGER in b\ndiff -r b $STAGER_DIR/b")

    eventually(lambda: "waiting for room" in cluster.squeue(second, "Comment"))
    assert cluster.squeue(second, "State") == "PENDING"
    assert "in use" in cluster.stager("cache", "evict", a, user="root", check=False).stderr
    (cluster.work / "go").touch()
    cluster.stager("wait", first)
    cluster.stager("wait", second)


def test_nothing_left_waiting_that_can_never_fit(cluster):
    datasets(cluster, "ab", 6, MIB)

    job = cluster.submit("#STAGER in a; in b\ntrue")

    assert "holds at most 10.0 MiB" in cluster.reaches(job, "stage-in-failed")["error"]["message"]
    assert "holds at most 10.0 MiB" in cluster.sbatch("#STAGER scratch size=1G\ntrue", check=False).stderr


@pytest.mark.parametrize(("changed", "fetched_mib"), [(1, 1), (7, 8)])
def test_nothing_left_of_an_old_version_stands_in_the_way_of_the_new(cluster, changed, fetched_mib):
    (source,) = datasets(cluster, "a", 8, MIB)
    cluster.prefetch(source, "--pin", "0")
    before = cluster.stats()["bytes_fetched"]
    for n in range(changed):
        (source / f"f{n}").write_bytes(b"y" * MIB)

    staged = Path(cluster.prefetch(source)["path"])

    assert read_tree(staged) == read_tree(source)
    assert cluster.stats()["bytes_fetched"] - before == fetched_mib * MIB
    eventually(lambda: cached(cluster) == ["a"])


def test_nothing_left_half_copied_when_the_disk_fills_up(cluster):
    a, b, c = datasets(cluster, "abc", 3, MIB)
    cluster.prefetch(a, "--pin", "0")
    foreign = cluster.tier / "foreign"
    foreign.write_bytes(b"x" * 5 * MIB)
    try:
        assert read_tree(Path(cluster.prefetch(b)["path"])) == read_tree(b)
        assert "is full, with nothing left to evict" in cluster.stager("prefetch", c, check=False).stderr
        assert cached(cluster) == ["b"]
    finally:
        foreign.unlink()


def test_nothing_left_over_by_a_job_outlasts_the_need_for_room(cluster):
    (source,) = datasets(cluster, "a", 6, MIB)
    cluster.finish("#STAGER scratch size=6M\nhead -c 6M /dev/zero > $STAGER_DIR/temporary")
    assert cluster.stats()["tiers"]["fast"]["used_bytes"] >= 6 * MIB

    cluster.prefetch(source)

    assert cluster.stats()["kept_directories"] == 0


def test_nothing_left_of_a_failed_job_after_keep_failed(cluster):
    job = cluster.submit("#STAGER scratch size=1M\ntouch $STAGER_DIR/core; false")
    cluster.reaches(job, "kept")

    eventually(cluster.is_clean)


def test_nothing_left_that_cannot_be_removed_keeps_other_things_from_being_evicted(cluster):
    a, b = datasets(cluster, "ab", 4, MIB)
    job = cluster.finish("#STAGER scratch size=4M\ncd $STAGER_DIR; mkdir d; head -c 4M /dev/zero > d/file")
    foreign = Path(cluster.status(job)["directory"], "d")
    give(foreign, "root")
    cluster.prefetch(a, "--pin", "0")

    cluster.prefetch(b)

    assert cached(cluster) == ["b"]
    give(next(cluster.tier.glob("trash/*/work")))
