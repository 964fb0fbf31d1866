"""A job that runs after another sees that job's outputs in place."""

import pytest

from tests.rigs.cluster import eventually

PARENT = "#STAGER out result to=result\nuntil [ -e go ]; do sleep 0.1; done; echo 42 > $STAGER_DIR/result"


@pytest.mark.parametrize(
    ("dependency", "script"),
    [
        ("afterok:{}", "cat result"),
        ("afterany:{}", "#STAGER in result\ncat $STAGER_DIR/result"),
        ("singleton", "cat result"),
    ],
)
def test_in_order_however_late_the_stage_out(cluster, dependency, script):
    parent = cluster.submit(PARENT, "--job-name=step")
    child = cluster.submit(script, "--job-name=step", f"--dependency={dependency.format(parent)}")
    cluster.reaches(parent, "running")

    with cluster.frozen("worker"):
        (cluster.work / "go").touch()
        cluster.reaches(child, "staging")
        assert cluster.squeue(child, "State") == "PENDING"
    cluster.stager("wait", child)

    assert cluster.output(child) == "42\n"


def test_in_order_after_every_task_of_an_array(cluster):
    parent = cluster.submit("#STAGER out part to=parts/%a\necho $SLURM_ARRAY_TASK_ID > $STAGER_DIR/part", "-a", "1-4")

    child = cluster.finish("cat parts/*", f"--dependency=afterok:{parent}")

    assert cluster.output(child).split() == ["1", "2", "3", "4"]


def test_in_order_afterok_is_held_with_the_reason_until_the_outputs_land(cluster):
    parent = cluster.submit("#STAGER out result into=home\nmkdir -m 500 home; echo 42 > $STAGER_DIR/result")
    child = cluster.submit("cat home/result", f"--dependency=afterok:{parent}")
    cleaner = cluster.submit("true", f"--dependency=afterany:{parent}")

    assert cluster.stager("wait", child, check=False).returncode == 1
    assert f"outputs of job {parent} were not delivered" in cluster.squeue(child, "Reason")
    cluster.stager("wait", cleaner)

    (cluster.work / "home").chmod(0o700)
    cluster.stager("retry", parent)
    cluster.stager("wait", child)
    assert cluster.output(child) == "42\n"


def test_in_order_a_requeued_job_stages_in_what_its_last_run_put_out(cluster):
    (cluster.work / "count").write_text("0")
    job = cluster.submit(
        """
        #STAGER in count as=before; out after to=count when=always
        echo $(($(cat $STAGER_DIR/before) + 1)) > $STAGER_DIR/after
        [ -e started ] || { touch started; sleep 100; }
        """
    )
    eventually((cluster.work / "started").exists)

    cluster.run("scontrol", "requeue", job)
    eventually(lambda: cluster.squeue(job, "State") == "PENDING")
    cluster.run("scontrol", "update", f"JobId={job}", "StartTime=now", user="root")
    cluster.stager("wait", job)

    assert (cluster.work / "count").read_text() == "2\n"


def test_in_order_singleton_waits_for_a_cancelled_job_that_still_writes(cluster):
    script = """
        #STAGER out checkpoint to=checkpoint when=always
        trap 'sleep 5; echo late > $STAGER_DIR/checkpoint; exit' TERM
        touch started; sleep 100 & wait
        """
    parent = cluster.submit(script, "--job-name=chain")
    child = cluster.submit("cat checkpoint", "--job-name=chain", "--dependency=singleton")
    eventually((cluster.work / "started").exists)

    cluster.run("scancel", parent)
    cluster.stager("wait", child)

    assert cluster.output(child) == "late\n"


def test_in_order_a_held_job_can_be_retried_once_its_parent_is_rescued(cluster):
    parent = cluster.submit("#STAGER out result into=home\necho 42 > $STAGER_DIR/misnamed")
    child = cluster.submit("cat home/misnamed", f"--dependency=afterok:{parent}")
    assert cluster.stager("wait", child, check=False).returncode == 1

    cluster.stager("rescue", parent, "home")
    cluster.stager("retry", child)
    cluster.stager("wait", child)

    assert cluster.output(child) == "42\n"
