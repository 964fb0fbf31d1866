"""Nobody reads or writes anything through Stager that they could not without it."""

import os
import pwd
import subprocess

import pytest

from tests.rigs import processes
from tests.rigs.cluster import ALICE, BOB, eventually, give, write_tree

POST = """
import socket, sys, os
s = socket.socket(socket.AF_UNIX); s.connect(os.environ["STAGER_SOCKET"])
s.sendall(f"POST {sys.argv[1]} HTTP/1.0\\r\\n\\r\\n".encode()); print(s.recv(100).split()[1].decode())
"""


@pytest.fixture
def private(cluster):
    source = write_tree(cluster.work / "private", {"open": "open", "secret": "secret"})
    (source / "secret").chmod(0o600)
    return source


def test_as_the_user_a_hit_is_authorised_like_a_miss(cluster, private):
    staged = cluster.prefetch(private)["path"]

    job = cluster.submit("#STAGER in private\ntrue", user=BOB)

    assert cluster.stager("wait", job, user=BOB, check=False).returncode == 1
    assert f"cannot read {private}/secret: Permission denied" in cluster.squeue(job, "Reason")
    assert "Permission denied" in cluster.run("cat", f"{staged}/open", user=BOB, check=False).stderr
    assert cluster.report("cache", "ls", user=BOB) == []


def test_as_the_user_a_link_gives_no_more_than_its_target(cluster, private):
    links = write_tree(cluster.work / "links", {"file": ""}, BOB)
    (links / "link").symlink_to(private / "secret")
    assert "denied" in cluster.stager("prefetch", links, user=BOB, check=False).stderr

    (links / "link").unlink()
    (links / "link").symlink_to("/etc/passwd")
    assert "not-allowed" in cluster.stager("prefetch", links, user=BOB, check=False).stderr


def test_as_the_user_permission_that_is_withdrawn_ends_hits(cluster):
    source = write_tree(cluster.work / "outer", {"set/file": "x"})
    assert cluster.prefetch(source / "set", "--pin", "0", user=BOB)["found"] == "miss"
    source.chmod(0o700)

    assert "denied" in cluster.stager("prefetch", source / "set", user=BOB, check=False).stderr
    assert cluster.prefetch(source / "set")["found"] == "hit"


def test_as_the_user_the_gate_is_open_only_while_the_pin_lasts(cluster, private):
    staged = cluster.prefetch(private, "--pin", "2s")["path"]

    assert cluster.run("cat", f"{staged}/secret").stdout == "secret"
    eventually(lambda: cluster.run("cat", f"{staged}/secret", check=False).returncode)


def test_as_the_user_nobody_changes_what_another_reads(cluster, private):
    staged = cluster.prefetch(private)["path"]

    for change in ("echo x > open", "rm -f open", "touch new", "chmod 666 open", "mv ../private ../other"):
        assert cluster.run("sh", "-c", f"cd {staged} || exit 0; {change}", check=False).returncode, change


def test_as_the_user_a_job_and_its_directory_are_private(cluster):
    job = cluster.submit("#STAGER scratch size=1M\necho mine > $STAGER_DIR/file; chmod 777 $STAGER_DIR/; false")
    directory = cluster.reaches(job, "kept")["directory"]

    assert cluster.run("cat", f"{directory}/file", user=BOB, check=False).returncode
    for command in (["status", job], ["wait", job], ["retry", job], ["discard", job], ["rescue", job, "stolen"]):
        assert "not-found" in cluster.stager(*command, user=BOB, check=False).stderr
    assert cluster.run("cat", f"{directory}/file").stdout == "mine\n"


def test_as_the_user_outputs_go_only_where_they_may_write(cluster):
    theirs = write_tree(cluster.work / "theirs", {"file": "theirs"}, BOB)
    held = cluster.submit("#STAGER out file into=theirs\ntrue")
    swapped = cluster.submit("#STAGER out file into=mine\necho mine > $STAGER_DIR/file; ln -s theirs mine")

    for job, state in ((held, "stage-in-failed"), (swapped, "stage-out-failed")):
        assert cluster.reaches(job, state)["error"]["cause"] == "denied"
    assert os.listdir(theirs) == ["file"]
    assert (theirs / "file").read_text() == "theirs"


def test_as_the_user_outputs_cannot_be_another_users_files(cluster, private):
    job = cluster.submit(f"#STAGER out link to=copy\nln -s {private}/secret $STAGER_DIR/link", user=BOB)

    assert cluster.reaches(job, "stage-out-failed")["error"]["cause"] == "denied"
    assert not (cluster.work / "copy").exists()


def test_as_the_user_the_mover_has_no_privilege_and_cannot_be_inspected(cluster, slow):
    job = cluster.submit(f"#STAGER in {slow(write_tree(cluster.work / 'set', {'f': b'x' * 9_000_000}), 1)}\ntrue")
    eventually(lambda: cluster.status(job).get("moved_bytes"))
    (mover,) = cluster.movers()
    alice, service = pwd.getpwnam(ALICE), pwd.getpwnam("slurm")

    status = processes.status(mover)

    assert status["Uid"][:3] == [str(alice.pw_uid), str(alice.pw_uid), str(service.pw_uid)]
    assert status["Groups"] == [str(alice.pw_gid)]
    assert int(status["CapPrm"][0], 16) == 0
    assert cluster.run("ls", f"/proc/{mover}/fd", check=False).returncode


def test_as_the_user_their_own_fuse_mount_is_refused(cluster, slowfs_program):
    source = write_tree(cluster.work / "set", {"file": "x"})
    point = cluster.work / "tree" / "mount"
    point.mkdir(parents=True)
    give(point.parent)
    device = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={device},rootmode=40000,user_id={pwd.getpwnam(ALICE).pw_uid},group_id=0,allow_other"
    subprocess.run(["mount", "-i", "-t", "fuse", "-o", options, "slowfs", point], pass_fds=[device], check=True)
    server = subprocess.Popen(
        [slowfs_program, "-f", f"/dev/fd/{device}"], pass_fds=[device], env={"SLOWFS_ROOT": str(source)}
    )
    try:
        assert cluster.run("cat", point / "file").stdout == "x"
        assert "was mounted by a user" in cluster.stager("prefetch", point.parent, check=False).stderr
    finally:
        subprocess.run(["umount", "--lazy", point], check=True)
        server.kill()
        server.wait()
        os.close(device)


def test_as_the_user_only_slurm_calls_the_hooks(cluster):
    assert cluster.run("python", "-c", POST, "/hooks/teardown").stdout == "403\n"
    assert cluster.run("python", "-c", POST, "/hooks/teardown", user="slurm").stdout == "200\n"


def test_as_the_user_a_variable_in_a_comment_stays_private(cluster):
    job = cluster.submit("#STAGER scratch size=$SIZE  # not $TOKEN\ntrue", "--hold", SIZE="123M", TOKEN="s3cret")

    public = bytes.fromhex(cluster.squeue(job, "BurstBuffer").partition(":")[2])

    assert b"123M" in public
    assert b"s3cret" not in public
