from dataclasses import replace

import pytest

from stager.jobs.reconcile import ending_of
from stager.model.records import Attempt, Ending, Job
from stager.model.request import Request, User
from stager.slurm import dependencies
from stager.slurm.dependencies import Parent
from stager.slurm.queue import Row

JOB, USER = Job("c", 7, 100, "name"), User(1000, 1000)
ROW = Row(JOB, USER, "RUNNING", "running", 100, 0, True, "None", "")
REQUEUED = replace(ROW, job=Job("c", 7, 200, "name"), state="PENDING", restarts=1, had_nodes=False)


@pytest.mark.parametrize(
    ("row", "asked", "ending"),
    [
        (ROW, False, None),
        (replace(ROW, state="PENDING", buffer_state="staged-in"), False, None),
        (replace(ROW, state="COMPLETING", buffer_state="complete"), True, None),
        (replace(ROW, state="STAGE_OUT", buffer_state="staging-out"), True, None),
        (replace(ROW, state="COMPLETED", buffer_state="complete"), False, Ending.SUCCESS),
        (replace(ROW, state="TIMEOUT", buffer_state="complete"), True, Ending.FAILURE),
        (replace(ROW, state="CANCELLED", buffer_state="complete"), False, Ending.HURRIED),
        (replace(ROW, state="CANCELLED", had_nodes=False), False, Ending.UNSTARTED),
        (replace(ROW, state="PENDING", buffer_state="complete"), False, Ending.UNSTARTED),
        (replace(REQUEUED, buffer_state="post-run"), False, None),
        (replace(REQUEUED, buffer_state="staging-out"), True, Ending.FAILURE),
        (replace(REQUEUED, restarts=0), False, Ending.UNKNOWN),
        (replace(ROW, user=User(1001, 1001)), False, Ending.UNKNOWN),
        (None, True, Ending.UNKNOWN),
    ],
)
def test_how_an_attempt_ended(row, asked, ending):
    attempt = Attempt("id", USER, Request(), 0, job=JOB, token="t", stage_out_asked=asked)

    assert ending_of(attempt, row, superseded=False) is ending


def test_dependencies():
    parsed = dependencies.parse("afterok:1:2_3,after:4+10,AfterAny:5_*?aftercorr:6,7,singleton", own_task_id=9)

    assert parsed.singleton
    assert parsed.parents == [
        Parent(1, None, True),
        Parent(2, 3, True),
        Parent(5, None, False),
        Parent(6, 9, True),
        Parent(7, None, False),
    ]
