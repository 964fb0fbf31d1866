"""A dead or hung Stager stalls only the jobs that need it, and those go on when it is back."""

from contextlib import contextmanager

import pytest

from tests.rigs.cluster import eventually, write_tree


@contextmanager
def dead(cluster):
    cluster.kill("serve")
    try:
        yield
    finally:
        cluster.sandbox.start("serve")


@pytest.mark.parametrize("outage", [dead, lambda cluster: cluster.frozen("serve")], ids=["dead", "hung"])
def test_slurm_unharmed(cluster, outage):
    write_tree(cluster.work / "set", {"file": "input"})
    running = cluster.submit("#STAGER out r to=r\nuntil [ -e go ]; do sleep 0.1; done; echo 1 > $STAGER_DIR/r")
    cluster.reaches(running, "running")

    with outage(cluster):
        (cluster.work / "go").touch()
        waiting = [cluster.submit("#STAGER in set\ncat $STAGER_DIR/set/file") for _ in range(10)]
        mistaken = cluster.submit("#STAGER inn set\ntrue")
        plain = cluster.submit("true")
        after_plain = cluster.submit("true", f"--dependency=afterok:{plain}")

        eventually(lambda: cluster.squeue(after_plain, "State") == "COMPLETED")
        assert {cluster.squeue(job, "State") for job in waiting} == {"PENDING"}
        assert cluster.squeue(running, "State") == "STAGE_OUT"

    for job in (running, *waiting):
        cluster.stager("wait", job)
    assert {cluster.output(job) for job in waiting} == {"input"}
    assert (cluster.work / "r").read_text() == "1\n"
    eventually(lambda: "line 2: unknown directive 'inn'" in cluster.squeue(mistaken, "Reason"))


def test_slurm_unharmed_jobs_finish_while_another_waits_in_its_hook(cluster, slow):
    """Hooks that start together inherit each other's pipes before Slurm 24.11."""
    mounted = slow(write_tree(cluster.work / "set", {"file": b"x" * 1_000_000}), 0.001)
    scripts = [f"#STAGER in {mounted}\ntrue" if n % 4 == 0 else "#STAGER scratch size=1M\ntrue" for n in range(32)]
    jobs = [cluster.submit(script, "--hold") for script in scripts]

    cluster.run("scontrol", "release", ",".join(jobs))

    for n, job in enumerate(jobs):
        if n % 4:
            cluster.stager("wait", job)
    assert {cluster.squeue(job, "State") for job in jobs[::4]} == {"PENDING"}
