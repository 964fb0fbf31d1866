"""Each file is as it was after the job became eligible, and does not change while the job runs."""

import os
from pathlib import Path

from tests.rigs.cluster import read_tree, write_tree


def test_fresh_after_a_file_is_changed_added_or_removed(cluster):
    source = write_tree(cluster.work / "set", {"changed": "1", "removed": "2", "same": "3"})
    script = "#STAGER in set\ncd $STAGER_DIR/set; grep . *"
    first = cluster.finish(script)
    before = (source / "changed").stat()
    write_tree(source, {"changed": "4", "added": "5"})
    os.utime(source / "changed", ns=(before.st_atime_ns, before.st_mtime_ns))
    (source / "removed").unlink()

    second = cluster.finish(script)

    assert cluster.output(first).split() == ["changed:1", "removed:2", "same:3"]
    assert cluster.output(second).split() == ["added:5", "changed:4", "same:3"]


def test_fresh_as_of_release_for_a_held_job(cluster):
    source = write_tree(cluster.work / "set", {"file": "old"})
    job = cluster.submit("#STAGER in set\ncat $STAGER_DIR/set/file", "--hold")
    cluster.prefetch(source)
    (source / "file").write_text("new")

    cluster.run("scontrol", "release", job)
    cluster.stager("wait", job)

    assert cluster.output(job) == "new"


def test_fresh_input_does_not_change_under_a_running_job(cluster):
    source = write_tree(cluster.work / "set", {"file": "old"})
    job = cluster.submit("#STAGER in set\nuntil [ -e go ]; do sleep 0.1; done; cat $STAGER_DIR/set/file")
    cluster.reaches(job, "running")
    (source / "file").write_text("new")
    assert read_tree(Path(cluster.prefetch(source)["path"])) == {"file": b"new"}

    (cluster.work / "go").touch()
    cluster.stager("wait", job)

    assert cluster.output(job) == "old"


def test_fresh_despite_a_mount_that_caches_attributes(cluster, slow):
    source = write_tree(cluster.work / "set", {"file": "old"})
    mounted = slow(source, 100)
    for path in (mounted, mounted / "file"):
        cluster.prefetch(path)
    (source / "file").write_text("new")

    assert Path(cluster.prefetch(mounted / "file")["path"]).read_text() == "new"
    assert read_tree(Path(cluster.prefetch(mounted)["path"])) == {"file": b"new"}
