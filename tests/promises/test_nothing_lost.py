"""A job's directory is removed only once its outputs are in place, or its owner says so."""

import os
import subprocess

import pytest

from tests.rigs import mounts
from tests.rigs.cluster import eventually, read_tree, write_tree

WAITS = "touch started; until [ -e go ]; do sleep 0.1; done"


def test_nothing_lost_after_a_failed_stage_out_until_retry(cluster):
    write_tree(cluster.work / "set", {"file": "input"})
    job = cluster.submit(
        """
        #STAGER in set
        #STAGER out results to=home/results; out log into=logs
        mkdir home; chmod 500 home; cd $STAGER_DIR
        mkdir results; echo 42 > results/answer; ln -s ../set/file results/input; echo log > log
        """
    )
    assert cluster.stager("wait", job, check=False).returncode == 1
    assert f"{cluster.work}/home" in cluster.squeue(job, "Reason")
    assert read_tree(cluster.work / "logs") == {"log": b"log\n"}
    assert f"stager retry {job}" in cluster.sbatch("#STAGER scratch size=1M\ntrue", "--hold").stderr
    assert cluster.stager("retry", job, check=False).returncode == 1

    (cluster.work / "home").chmod(0o700)
    cluster.stager("retry", job)

    assert read_tree(cluster.work / "home/results") == {"answer": b"42\n", "input": b"input"}
    assert not (cluster.work / "home/results/input").is_symlink()
    assert cluster.is_clean()


def test_nothing_lost_when_an_out_matches_nothing(cluster):
    write_tree(cluster.work / "set", {"file": "input"})
    job = cluster.submit("#STAGER in set; out results to=results\necho 42 > $STAGER_DIR/resluts")
    cluster.stager("wait", job, check=False)
    status = cluster.status(job)
    assert "left no results" in status["error"]["message"]
    assert status["until"] is None
    taken = write_tree(cluster.work / "taken", {"resluts": "older"})

    assert "exists" in cluster.stager("rescue", job, taken, check=False).stderr
    cluster.stager("rescue", job, "saved")

    assert read_tree(taken) == {"resluts": b"older"}
    assert os.listdir(cluster.work / "saved") == ["resluts"]
    assert cluster.is_clean()


def test_nothing_lost_to_a_crashed_rerun(cluster):
    results = write_tree(cluster.work / "results", {"answer": "good"})
    job = cluster.submit(
        """
        #STAGER out answer into=results
        #STAGER out log to=always when=always; out log to=failure when=failure
        cd $STAGER_DIR; echo bad > answer; echo log > log; exit 1
        """
    )

    assert cluster.stager("wait", job, check=False).returncode == 3
    assert read_tree(results) == {"answer": b"good"}
    assert (cluster.work / "always").read_text() == (cluster.work / "failure").read_text() == "log\n"
    status = cluster.status(job)
    assert "kept for 7d" in status["notice"]
    assert cluster.run("cat", f"{status['directory']}/answer").stdout == "bad\n"


def test_nothing_lost_that_a_cancelled_jobs_trap_writes_late(cluster):
    job = cluster.submit(
        """
        #STAGER out checkpoint to=checkpoint when=failure; out checkpoint to=final
        trap 'sleep 3; echo late > $STAGER_DIR/checkpoint; exit 0' TERM
        touch started; sleep 100 & wait
        """
    )
    eventually((cluster.work / "started").exists)

    cluster.run("scancel", job)
    cluster.stager("wait", job, check=False)

    assert (cluster.work / "checkpoint").read_text() == "late\n"
    assert not (cluster.work / "final").exists()


def test_nothing_lost_by_a_hurried_job(cluster):
    job = cluster.submit(f"#STAGER out log to=log when=always\necho log > $STAGER_DIR/log; {WAITS}")
    eventually((cluster.work / "started").exists)

    cluster.run("scancel", "--hurry", job)

    assert cluster.reaches(job, "kept")["ending"] == "hurried"
    assert not (cluster.work / "log").exists()
    cluster.stager("retry", job)
    assert (cluster.work / "log").read_text() == "log\n"


def test_nothing_lost_that_no_out_named(cluster):
    job = cluster.finish("#STAGER out named to=named\ncd $STAGER_DIR; echo 1 > named; echo 2 > forgotten")

    assert not list(cluster.sandbox.top.glob("jobs/sandbox/*"))
    cluster.stager("rescue", job, "saved")
    assert read_tree(cluster.work / "saved") == {"forgotten": b"2\n"}


def test_nothing_lost_at_a_destination_that_fills_up(cluster):
    with mounts.tmpfs(cluster.work / "small", "size=1M") as small:
        write_tree(small, {"results/a": "old"})
        job = cluster.submit(
            """
            #STAGER out results into=small
            mkdir $STAGER_DIR/results; cd $STAGER_DIR/results; echo new > a; head -c 2M /dev/urandom > b
            """
        )
        assert cluster.reaches(job, "stage-out-failed")["error"]["cause"] == "no-space"
        cluster.stager("wait", job, check=False)
        assert read_tree(small) == {"results/a": b"old"}

        subprocess.run(["mount", "-o", "remount,size=10M", small], check=True)
        cluster.stager("retry", job)
        assert sorted(read_tree(small)) == ["results/a", "results/b"]


def test_nothing_lost_outside_the_tier_when_a_directory_is_removed(cluster):
    precious = write_tree(cluster.work / "precious", {"file": "precious"})
    job = cluster.submit(
        f"""
        #STAGER scratch size=1M
        cd $STAGER_DIR; ln -s {precious} link; mkdir -p closed/deep; touch closed/deep/file; chmod 0 closed/deep closed
        python -c 'import os
        for _ in range(1500): os.mkdir("d"); os.chdir("d")'
        false
        """
    )
    cluster.reaches(job, "kept")

    cluster.stager("discard", job)

    assert read_tree(precious) == {"file": b"precious"}
    assert cluster.is_clean()


@pytest.mark.parametrize("service_too", [False, True])
def test_nothing_lost_with_redis_wiped(cluster, service_too):
    source = write_tree(cluster.work / "set", {"file": "input"})
    stuck = cluster.submit("#STAGER out missing to=missing\necho 1 > $STAGER_DIR/file")
    running = cluster.submit(f"#STAGER in set; out copy to=copy\n{WAITS}; cp $STAGER_DIR/set/file $STAGER_DIR/copy")
    cluster.stager("wait", stuck, check=False)
    eventually((cluster.work / "started").exists)

    if service_too:
        cluster.kill("serve")
    cluster.wipe_redis()
    if service_too:
        cluster.sandbox.start("serve")

    assert cluster.prefetch(source, "--pin", "0")["found"] == "hit"
    (cluster.work / "go").touch()
    cluster.stager("wait", running)
    assert (cluster.work / "copy").read_text() == "input"
    cluster.stager("rescue", stuck, "saved")
    assert read_tree(cluster.work / "saved") == {"file": b"1\n"}


def test_nothing_lost_when_two_outs_take_one_name(cluster):
    job = cluster.submit(
        """
        #STAGER out a to=merged; out b to=merged
        cd $STAGER_DIR; mkdir a b; echo a > a/log; echo b > b/log
        """
    )

    assert "two out lines put different files at" in cluster.stager("wait", job, check=False).stderr
    cluster.stager("rescue", job, "saved")
    assert read_tree(cluster.work / "saved") == {"a/log": b"a\n", "b/log": b"b\n"}


def test_nothing_lost_of_a_task_that_is_copied_out_while_its_array_is_discarded(cluster, slow):
    mounted = slow(write_tree(cluster.work / "set", {"big": b"x" * 3_000_000}), 1)
    job = cluster.submit(f"#STAGER out r to=r\nln -s {mounted}/big $STAGER_DIR/r; exit $SLURM_ARRAY_TASK_ID", "-a0-1")
    eventually(lambda: list(cluster.work.glob(".stager-*")))
    cluster.reaches(f"{job}_1", "kept")

    cluster.stager("discard", job)
    cluster.stager("wait", f"{job}_0")

    assert (cluster.work / "r").stat().st_size == 3_000_000


def test_nothing_lost_that_a_failed_job_linked_to_in_its_inputs(cluster):
    write_tree(cluster.work / "set", {"file": "input"})
    job = cluster.submit("#STAGER in set\nln -s set/file $STAGER_DIR/link; false")
    cluster.reaches(job, "kept")

    assert "no output of job" in cluster.stager("retry", job, check=False).stderr
    cluster.stager("rescue", job, "saved")

    assert not (cluster.work / "saved/link").is_symlink()
    assert read_tree(cluster.work / "saved") == {"link": b"input"}


def test_nothing_lost_when_redis_rolls_back(cluster):
    def redis(*command):
        return cluster.run("redis-cli", "-s", cluster.sandbox.top / "redis/socket", *command, user="root").stdout

    job = cluster.submit("#STAGER scratch size=1M\ntouch $STAGER_DIR/file; false")
    record = f"Attempt:{cluster.reaches(job, 'kept')['id']}"

    redis(
        "eval",
        "redis.call('hdel', KEYS[1], ARGV[1]); redis.call('decr', KEYS[2])",
        2,
        "stager:records",
        "stager:serial",
        record,
    )

    eventually(lambda: '"phase":"kept"' in redis("hget", "stager:records", record))
