"""What `out` does at the destination."""

import os

import pytest

from tests.rigs.cluster import ALICE, read_tree, write_tree


def test_slashes_and_an_existing_destination_change_nothing(cluster):
    for name in ("present", "present-slash"):
        write_tree(cluster.work / name, {"sub/file": "old", "other": "untouched"})

    cluster.finish(
        """
        #STAGER out d to=a/b/absent; out d/ to=absent-slash/
        #STAGER out d to=present; out d/ to=present-slash/; out ./d/ into=inside/
        mkdir -p $STAGER_DIR/d/sub; echo new > $STAGER_DIR/d/sub/file
        """
    )

    for name in ("a/b/absent", "absent-slash", "inside/d"):
        assert read_tree(cluster.work / name) == {"sub/file": b"new\n"}
    for name in ("present", "present-slash"):
        assert read_tree(cluster.work / name) == {"sub/file": b"new\n", "other": b"untouched"}


def test_outputs_keep_their_owner_modes_times_and_meaning(cluster):
    write_tree(cluster.work / "set", {"file": "input"})

    cluster.finish(
        """
        #STAGER in set; out r to=private/r
        umask 077; cd $STAGER_DIR; mkdir -p r/hollow; echo aside > aside; echo x > r/run; chmod 4700 r/run
        ln -s run r/near; ln -s $STAGER_DIR/r/run r/absolute; ln -s ../aside r/aside; ln -s ../set r/set
        touch r/$'new\\nline\\xff'; touch -d @1000000 r/run r/hollow r
        """
    )

    result = cluster.work / "private/r"
    assert read_tree(result) == {
        **dict.fromkeys(("run", "near", "absolute"), b"x\n"),
        "aside": b"aside\n",
        "set/file": b"input",
        os.fsdecode(b"new\nline\xff"): b"",
    }
    assert {path.name: os.readlink(path) for path in result.iterdir() if path.is_symlink()} == {
        "near": "run",
        "absolute": "run",
    }
    assert {path.owner() for path in (result.parent, *result.rglob("*"))} == {ALICE}
    assert {path.stat().st_mode & 0o7777 for path in (result.parent, result, result / "run")} == {0o700}
    assert {path.stat().st_mtime for path in (result, result / "run", result / "hollow")} == {1000000}


def test_globs_and_the_whole_directory_leave_out_the_inputs(cluster):
    write_tree(cluster.work / "set", {"in.log": "input"})

    cluster.finish(
        """
        #STAGER in set/in.log; out *.log into=logs; out . to=all; out '*.csv' into=none optional
        cd $STAGER_DIR; echo 1 > a.log; echo 2 > b.csv; ln -s in.log alias
        """
    )

    assert read_tree(cluster.work / "logs") == {"a.log": b"1\n"}
    assert read_tree(cluster.work / "all") == {"a.log": b"1\n", "b.csv": b"2\n", "alias": b"input"}
    assert not (cluster.work / "none").exists()
    assert cluster.is_clean()


@pytest.mark.parametrize(
    ("directive", "message"),
    [
        ("out a/x to=there", "is a directory"),
        ("out a to=there/file", "is no directory"),
        ("out */x into=there", "matches 2 files named x"),
    ],
)
def test_a_conflict_replaces_nothing(cluster, directive, message):
    there = write_tree(cluster.work / "there", {"file": "old"})

    job = cluster.submit(f"#STAGER {directive}\ncd $STAGER_DIR; mkdir a b; touch a/x b/x")

    assert message in cluster.stager("wait", job, check=False).stderr
    assert read_tree(there) == {"file": b"old"}


def test_a_glob_keeps_a_dangling_link_and_passes_over_a_pipe(cluster):
    cluster.finish("#STAGER out * into=all\ncd $STAGER_DIR; touch file; ln -s gone last; mkfifo pipe")

    assert sorted(os.listdir(cluster.work / "all")) == ["file", "last"]
