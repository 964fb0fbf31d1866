"""Whatever is killed, every pin, reservation and temporary file is released in the end."""

import os
import signal
from pathlib import Path

import pytest

from tests.rigs import processes
from tests.rigs.cluster import eventually, read_tree, write_tree


@pytest.fixture
def copying(cluster, slow):
    """A job in the middle of its stage-in."""
    source = write_tree(cluster.work / "set", {"big": os.urandom(4_000_000), "small": "small"})
    job = cluster.submit(f"#STAGER in {slow(source, 1)} as=set\ndiff -r set $STAGER_DIR/set")
    eventually(lambda: cluster.status(job).get("moved_bytes"))
    return job


def test_nothing_left_by_a_cancel_during_stage_in(cluster, copying):
    for _ in range(2):
        cluster.run("scancel", copying)

    eventually(cluster.is_clean)
    eventually(lambda: not cluster.movers())


def test_nothing_left_by_a_bulk_cancel_in_every_state(cluster):
    write_tree(cluster.work / "set", {"file": "x"})
    script = "#STAGER in set; out result to=result-%j\nsleep 100"
    jobs = [cluster.submit(script, "--cpus-per-task=4") for _ in range(12)]
    eventually(lambda: {"running", "ready"} == {cluster.status(job)["state"] for job in jobs})
    jobs += [cluster.submit(script), cluster.submit(script, "--hold")]

    cluster.run("scancel", *jobs)

    eventually(lambda: not cluster.run("squeue", "-h").stdout and cluster.is_clean())


@pytest.mark.parametrize("victim", ["worker", "serve", "redis"])
def test_nothing_left_and_the_job_goes_on_after_a_daemon_is_killed(cluster, copying, victim):
    cluster.kill(victim)
    cluster.sandbox.start(victim)

    cluster.stager("wait", copying)

    eventually(cluster.is_clean)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_nothing_left_and_the_job_goes_on_after_its_user_signals_the_mover(cluster, copying, number):
    (mover,) = cluster.movers()

    cluster.run("kill", f"-{number}", mover)
    cluster.stager("wait", copying)

    eventually(cluster.is_clean)
    assert not processes.status(mover)


def test_nothing_left_for_a_mover_that_lost_its_lease_to_alter(cluster, copying):
    """With its worker frozen, nobody can kill the old mover; a second worker takes over."""
    (mover,) = cluster.movers()
    held = {path.stat().st_ino for path in Path(f"/proc/{mover}/fd").iterdir() if path.resolve().name == "big"}
    second = cluster.sandbox.daemon("second")
    second.start(["stager", "worker", "--name", "second"], cluster.environment())
    try:
        with cluster.frozen("worker"):
            os.kill(mover, signal.SIGSTOP)
            cluster.stager("wait", copying)
            staged = Path(cluster.status(copying)["inputs"][0]["path"])
            assert len(held) == 2
            assert (staged / "big").stat().st_ino not in held
            os.kill(mover, signal.SIGCONT)
        eventually(lambda: not processes.status(mover))
        assert read_tree(staged) == read_tree(cluster.work / "set")
    finally:
        second.stop()


@pytest.mark.parametrize("victim", ["worker", "serve"])
def test_nothing_left_at_the_destination_after_a_kill_during_stage_out(cluster, slow, victim):
    mounted = slow(write_tree(cluster.work / "set", {"big": b"x" * 3_000_000}), 1)
    job = cluster.submit(f"#STAGER out results to=results\nmkdir $STAGER_DIR/results; ln -s {mounted}/big $_")
    eventually(lambda: list(cluster.work.glob("results/.stager-*")))

    cluster.kill(victim)
    cluster.sandbox.start(victim)
    cluster.stager("wait", job)

    assert read_tree(cluster.work / "results") == {"big": b"x" * 3_000_000}


def test_nothing_left_by_a_stray_on_the_tier(cluster):
    cluster.run("mkdir", "-p", cluster.tier / "tmp/1-stray/data", cluster.tier / "trash/2-stray/data", user="slurm")
    assert not cluster.is_clean()

    cluster.kill("serve")
    cluster.sandbox.start("serve")

    eventually(cluster.is_clean)


def test_nothing_left_and_the_job_goes_on_after_slurmctld_restarts(cluster, copying):
    cluster.sandbox.daemon("slurmctld").stop()
    cluster.sandbox.start("slurmctld")

    # Slurm tears the stage-in down and puts the job off for a minute, which this cuts short.
    cluster.reaches(copying, "waiting")
    cluster.run("scontrol", "update", f"JobId={copying}", "StartTime=now", user="root")
    cluster.stager("wait", copying)

    eventually(cluster.is_clean)
