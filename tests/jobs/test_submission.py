"""From sbatch, srun and salloc to a running job."""

import pytest

from tests.rigs.cluster import ALICE, eventually, read_tree, write_tree


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("#SBATCH -n 1\n#STAGER inn set", "line 3: unknown directive 'inn'; did you mean 'in'?"),
        ("#STAGER in $SCRATCH/x", "line 2: $SCRATCH is not set at submission"),
        ("#STAGER in /etc/passwd", "line 2: /etc/passwd is outside the places that jobs may read from"),
        ("#STAGER out r to=r-%a", "line 2: %a and $SLURM_ARRAY_TASK_ID need a job array"),
        ("module load x\n\n#STAGER in set", "line 4: a #STAGER line below the first command"),
        ("#STAGER in " + "x" * 300_000, "exceed 256 KiB"),
    ],
    ids=range(6),
)
def test_a_mistake_is_refused_with_its_line_and_mend(cluster, script, message):
    refused = cluster.sbatch(script + "\ntrue", check=False)

    assert refused.returncode
    assert message in refused.stderr


def test_words_are_quoted_and_expanded(cluster):
    write_tree(cluster.work / "my data", {"capacity=1%x": "1", "year=2020/file": "2"})

    job = cluster.finish(
        """
        #SBATCH --job-name=named
          #stager\tIN "$TOP/capacity=1%%x"  as=deep/er/first   # a comment
        \t
        #STAGER in 'my data'/year=2020/ ; scratch \\
        #STAGER    size=1.5M
        ##STAGER in switched-off
        # STAGER in switched-off
        #STAGER out all to=%u/%x-%6j-$SLURM_JOB_ID
        cat <<END > $STAGER_DIR/all
        #STAGER in text
        $(cat $STAGER_DIR/deep/er/first $STAGER_DIR/year=2020/file) $STAGER_BIND
        END
        """,
        TOP="my data",
    )

    written = (cluster.work / ALICE / f"named-{job:0>6}-{job}").read_text()
    assert written == f"#STAGER in text\n12 {cluster.sandbox.top}/jobs,{cluster.tier}\n"


@pytest.mark.parametrize("command", [["srun"], ["salloc"]])
def test_srun_and_salloc(cluster, command):
    write_tree(cluster.work / "set", {"file": "input"})
    script = 'cp $STAGER_DIR/set/file $STAGER_DIR/copy; echo "$SLURM_JOB_ID"'

    job = cluster.run(*command, "--bb=#STAGER in set; out copy to=copy", "sh", "-c", script).stdout.strip()
    cluster.stager("wait", job)

    assert (cluster.work / "copy").read_text() == "input"


def test_bb_and_bbf_add_to_the_scripts_own_lines(cluster):
    write_tree(cluster.work / "set", {"a": "a", "b": "b", "c": "c"})
    (cluster.work / "lines").write_bytes(b"\xef\xbb\xbf#STAGER in set/c\r\n\r\n")

    for option, seen in (("--bb=#STAGER in set/b", "ab"), ("--bbf=lines", "ac")):
        job = cluster.finish("#STAGER in set/a\ncat $STAGER_DIR/*", option, "--export=NONE")

        assert cluster.output(job) == seen


def test_the_stored_script_can_be_edited_and_submitted_again(cluster):
    write_tree(cluster.work / "set", {"a": "a", "b": "b"})
    first = cluster.submit("#STAGER in set/a\ncat $STAGER_DIR/*", "--hold")
    stored = cluster.run("scontrol", "write", "batch_script", first, "-").stdout

    second = cluster.finish(stored.partition("\n")[2].replace("set/a", "set/b"))

    assert cluster.output(second) == "b"


def test_a_missing_input_holds_the_job_until_retry(cluster):
    job = cluster.submit("#STAGER in set\ncat $STAGER_DIR/set/file")
    assert cluster.stager("wait", job, check=False).returncode == 1
    assert f"cannot read {cluster.work}/set: No such file or directory" in cluster.squeue(job, "Reason")
    eventually(lambda: f"stager retry {job}" in cluster.squeue(job, "Comment"))

    write_tree(cluster.work / "set", {"file": "late"})
    cluster.stager("retry", job)
    cluster.stager("wait", job)

    assert cluster.output(job) == "late"


def test_retry_does_not_lift_an_admins_hold(cluster):
    held = cluster.submit("#STAGER in missing\ntrue", "--begin=now+1hour")
    cluster.run("scontrol", "hold", held, user="root")

    assert cluster.stager("retry", held, check=False).returncode == 1
    assert cluster.squeue(held, "Reason") == "JobHeldAdmin"


def test_progress_shows_in_the_comment_unless_the_user_set_one(cluster, slow):
    script = f"#STAGER in {slow(write_tree(cluster.work / 'set', {'f': b'x' * 5_000_000}), 1)}\ntrue"
    plain, commented = cluster.submit(script), cluster.submit(script, "--comment=mine; $(really)")

    eventually(lambda: "% of 4.8 MiB" in cluster.squeue(plain, "Comment"))
    cluster.stager("wait", commented)

    assert cluster.squeue(commented, "Comment") == "mine; $(really)"


def test_two_nodes_share_the_directory(cluster):
    cluster.finish("#STAGER out n* into=nodes\nsrun sh -c 'touch $STAGER_DIR/$SLURMD_NODENAME'", "--nodes=2")

    assert sorted(read_tree(cluster.work / "nodes")) == ["n1", "n2"]


def test_a_sites_own_submit_hook_calls_stager_in_two_lines(cluster):
    hook = cluster.sandbox.top / "etc/job_submit.lua"
    ours = hook.read_text()
    hook.write_text(
        "function slurm_job_submit(job_desc)\n  job_desc.comment = 'site'\n  return slurm.SUCCESS\nend\n"
        "function slurm_job_modify() return slurm.SUCCESS end\n"
    )
    try:
        eventually(
            lambda: "did not see" in cluster.sbatch("#STAGER scratch size=1M", "-H", check=False).stderr or hook.touch()
        )
        advice = cluster.stager("hooks", hook.parent, user="root").stdout.splitlines()
        hook.write_text(advice[-2] + "\n" + hook.read_text().replace("  return slurm.SUCCESS\n", advice[-1] + "\n"))
        eventually(lambda: cluster.sbatch("#STAGER scratch size=1M", "-H", check=False).returncode == 0 or hook.touch())

        job = cluster.finish("#STAGER scratch size=1M\ntest -d $STAGER_DIR")

        assert cluster.squeue(job, "Comment") == "site"
    finally:
        hook.write_text(ours)
