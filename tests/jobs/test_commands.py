"""The command line."""

import signal
import subprocess
import urllib.request

import pytest

from tests.rigs.cluster import ALICE, eventually, run_as, write_tree


def test_prefetch_prints_only_the_path_and_the_next_job_hits(cluster):
    write_tree(cluster.work / "set", {"file": "input"})

    done = cluster.stager("prefetch", "set/", "--pin", "7d")
    job = cluster.finish("#STAGER in set\nrealpath $STAGER_DIR/set")

    assert cluster.output(job) == done.stdout
    assert "miss: 5 B on tier fast" in done.stderr
    assert f"in   {cluster.work}/set: hit" in cluster.stager("status", job).stdout
    assert [job, "done", "hit"] in [line.split() for line in cluster.stager("status").stdout.splitlines()]
    assert [entry["pins"] for entry in cluster.report("cache", "ls", user=ALICE)] == [1]


def test_stats_and_metrics_agree(cluster):
    cluster.prefetch(write_tree(cluster.work / "set", {"file": "input"}))
    stats = cluster.stats()

    with urllib.request.urlopen(cluster.environment()["STAGER_URL"] + "/metrics") as response:
        metrics = response.read().decode().splitlines()

    assert f"stager_fetched_bytes_total {stats['bytes_fetched']:.1f}" in metrics
    assert f"{stats['requests']['miss']} miss" in cluster.stager("stats").stdout


def test_an_interrupted_prefetch_stops_its_transfer(cluster, slow):
    mounted = slow(write_tree(cluster.work / "set", {"file": b"x" * 15_000_000}), 1)
    command = ["env", "--default-signal=INT", "stager", "prefetch", mounted]
    prefetch = subprocess.Popen(command, env=cluster.environment(), stderr=subprocess.PIPE)
    eventually(lambda: b"copying" in prefetch.stderr.readline())

    prefetch.send_signal(signal.SIGINT)

    assert b"Traceback" not in prefetch.communicate()[1]
    eventually(cluster.is_clean)
    assert cluster.report("cache", "ls") == []


def test_names_cannot_drive_the_terminal(cluster):
    cluster.prefetch(write_tree(cluster.work / "\x1b[2J\nset", {"file": "x"}))

    assert "/\\x1b[2J\\nset" in cluster.stager("cache", "ls").stdout
    assert "/\\x1b[2Jmissing" in cluster.stager("prefetch", "\x1b[2Jmissing", check=False).stderr


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["status", "abc"], 2, "'abc' is no job id"),
        (["wait", "99999"], 1, "you have no job 99999"),
        (["discard", "99999"], 1, "no directory of yours is kept"),
        (["prefetch", "missing"], 1, "No such file or directory"),
        (["prefetch", ""], 2, "a path is empty"),
        (["prefetch", "/etc"], 1, "outside the places"),
        (["prefetch", "https://example.org/x"], 1, "outside the places that jobs may read from"),
        (["prefetch", ".", "--pin", "soon"], 2, "not a duration"),
        (["prefetch", ".", "--pin", "100w"], 1, "at most 30d"),
        (["cache", "evict", "."], 1, "only operators"),
        (["sandbox", "env", "."], 1, "is no sandbox"),
    ],
)
def test_bad_input_gets_a_message(cluster, arguments, code, message):
    done = cluster.stager(*arguments, check=False)

    assert done.returncode == code
    assert message in done.stderr


def test_a_second_service_is_refused(cluster):
    assert "running" in cluster.stager("serve", user="root", check=False).stderr


def test_without_a_service(top):
    done = run_as(ALICE, "env", f"STAGER_SOCKET={top}/none", "stager", "status", check=False)

    assert done.returncode == 69
    assert "start `stager serve`" in done.stderr


def test_unpin_takes_the_staged_path(cluster):
    staged = cluster.prefetch(write_tree(cluster.work / "set", {"file": "input"}))["path"]

    cluster.stager("cache", "unpin", staged)

    assert cluster.run("ls", staged, check=False).returncode


def test_status_asks_for_action_only_while_there_is_something_to_do(cluster):
    held = cluster.submit("#STAGER in missing\ntrue")
    stuck = cluster.submit("#STAGER out missing to=missing\ntrue")
    failed = cluster.submit("#STAGER scratch size=1M\nfalse")
    for job in (held, stuck, failed):
        cluster.stager("wait", job, check=False)

    def states():
        return [job["state"] for job in cluster.report("status", user=ALICE)[-3:]]

    eventually(lambda: states() == ["stage-in-failed", "stage-out-failed", "failed"])
    cluster.run("scancel", held)
    cluster.stager("discard", stuck)
    eventually(lambda: states() == ["cancelled", "discarded", "failed"])
