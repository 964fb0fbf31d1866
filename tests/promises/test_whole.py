"""A job starts only with every input complete."""

import os
import subprocess
import zlib
from pathlib import Path

from stager.model import manifest
from stager.sources.posix.copy import RANGE_BYTES
from tests.rigs.cluster import eventually, give, read_tree, write_tree


def test_whole_tree_arrives_as_programs_expect_it(cluster):
    names = ["plain", "with space", "q?%20#", "new\nline", "back\\slash\\n", "-dash", os.fsdecode(b"\xff\xfe"), "a/b/c"]
    source = write_tree(cluster.work / "set", {name: os.fsencode(name) for name in names} | {"empty": ""})
    outside = write_tree(cluster.work / "outside", {"file": "out", "tree/leaf": "leaf"})
    (source / "hollow").mkdir()
    links = {
        "relative": "a/b/c",
        "a/up": "../plain",
        "absolute": source / "plain",
        "dangling": "nowhere",
        "loop": "loop",
        "leaves": "../outside/file",
        "leaves-tree": outside / "tree",
    }
    for name, target in links.items():
        (source / name).symlink_to(target)
    (source / "hard").hardlink_to(source / "plain")
    os.mkfifo(source / "pipe")
    give(source)
    (source / "-dash").chmod(0o4750)
    os.utime(source / "plain", ns=(1, 1_234_567_890_123_456_789))

    staged = Path(cluster.prefetch(source)["path"])

    assert read_tree(staged) == read_tree(source) | {"leaves-tree/leaf": b"leaf"}
    assert {path.name: os.readlink(path) for path in staged.rglob("*") if path.is_symlink()} == {
        "relative": "a/b/c",
        "up": "../plain",
        "absolute": "plain",
        "dangling": "nowhere",
        "loop": "loop",
    }
    assert (staged / "hollow").is_dir()
    assert not (staged / "pipe").exists()
    assert (staged / "-dash").stat().st_mode & 0o7777 == 0o755
    for name in (".", "plain", "a/b", "hollow"):
        assert (staged / name).stat().st_mtime_ns == (source / name).stat().st_mtime_ns


def test_whole_large_and_sparse_files_keep_their_bytes_holes_and_checksums(cluster):
    source = write_tree(cluster.work / "set", {"large": os.urandom(2 * RANGE_BYTES + 12345)})
    with open(source / "sparse", "wb") as file:
        file.seek(RANGE_BYTES - 5)
        file.write(b"across two ranges")
        file.truncate(3 * RANGE_BYTES)

    staged = Path(cluster.prefetch(source)["path"])

    assert read_tree(staged) == read_tree(source)
    assert (staged / "sparse").stat().st_blocks * 512 < 1024**2
    items = [manifest.parse_item(line) for line in manifest.read_lines(staged.parent.parent / "manifest")]
    assert {Path(os.fsdecode(item.path)).name: item.notes for item in items if item.size} == {
        name: b"adler32:%08x" % zlib.adler32(content) for name, content in read_tree(source).items()
    }


def test_whole_file_that_changes_while_it_is_copied_is_copied_again(cluster, slow):
    source = write_tree(cluster.work / "set", {"file": b"a" * 4_000_000})
    job = cluster.submit(f"#STAGER in {slow(source, 2)}/file\ntr -d b < $STAGER_DIR/file | wc -c")
    eventually(lambda: cluster.status(job).get("moved_bytes"))
    with open(source / "file", "r+b") as file:
        file.write(b"b" * 4_000_000)

    cluster.stager("wait", job)

    assert cluster.output(job) == "0\n"


def test_whole_file_that_never_settles_is_reported_and_retry_moves_only_it(cluster):
    source = write_tree(cluster.work / "set", {f"f{n}": "steady" for n in range(20)} | {"log": ""})
    writer = subprocess.Popen(["sh", "-c", "while sleep 0.05; do echo >> log; done"], cwd=source)
    try:
        job = cluster.submit("#STAGER in set\ntouch ran")
        assert cluster.stager("wait", job, check=False).returncode == 1
    finally:
        writer.kill()
        writer.wait()
    assert f"{source}/log changed while it was copied" in cluster.squeue(job, "Reason")
    assert not (cluster.work / "ran").exists()
    fetched = cluster.stats()["files_fetched"]

    cluster.stager("retry", job)
    cluster.stager("wait", job)

    assert cluster.stats()["files_fetched"] == fetched + 1
    assert (cluster.work / "ran").exists()


def test_whole_entry_that_was_deleted_by_hand_is_fetched_again(cluster):
    source = write_tree(cluster.work / "set", {"file": "content"})
    first = Path(cluster.prefetch(source, "--pin", "0")["path"])
    eventually(lambda: not cluster.stats()["tiers"]["fast"]["pinned_bytes"])
    subprocess.run(["rm", "-r", first.parent.parent], check=True)

    assert read_tree(Path(cluster.prefetch(source)["path"])) == {"file": b"content"}
