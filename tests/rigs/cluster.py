"""A sandbox with real Slurm, Redis, service and worker, and two real unprivileged users."""

import json
import os
import pwd
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from contextlib import contextmanager
from pathlib import Path

from stager.sandbox import Sandbox
from tests.rigs import processes

ALICE, BOB = "stager-test-a", "stager-test-b"
BIN = Path(sys.executable).parent


def ensure_users():
    for name in (ALICE, BOB):
        subprocess.run(["flock", "/etc/passwd", "sh", "-c", 'id "$0" || useradd --user-group "$0"', name], check=True)


def eventually(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout_s} s"
        time.sleep(0.05)
    return result


def run_as(user, *command, env=None, cwd="/", check=True):
    account = pwd.getpwnam(user)
    done = subprocess.run(
        list(map(str, command)),
        env=env or {"PATH": f"{BIN}:/usr/bin:/bin", "LANG": "C.UTF-8"},
        cwd=cwd,
        user=account.pw_uid,
        group=account.pw_gid,
        extra_groups=[],
        umask=0o022,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="surrogateescape",
        timeout=120,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert not check or done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
    return done


def write_tree(root, files, owner=ALICE):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    give(root, owner)
    return root


def give(path, owner=ALICE):
    subprocess.run(["chown", "-hR", f"{owner}:", path], check=True)


def read_tree(root):
    return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}


@contextmanager
def public_directory():
    """pytest's own directories are closed to other users, and too deep for unix sockets."""
    top = Path(tempfile.mkdtemp(prefix="stager-test.", dir="/var/tmp"))
    top.chmod(0o755)
    try:
        yield top
    finally:
        subprocess.run(["rm", "-rf", "--one-file-system", top], check=False)


@contextmanager
def cluster_in(top, policy="tiers: {{fast: {{path: {top}/tier, capacity: 10G}}}}", sources=""):
    (top / "data").mkdir(exist_ok=True)
    text = "sources: {{data: {{path: {top}/data}}, " + sources + "}}\n" + policy
    (top / "policy.yaml").write_text(text.format(top=top))
    cluster = Cluster(top)
    cluster.sandbox.up(top / "policy.yaml")
    try:
        yield cluster
    finally:
        cluster.sandbox.down()
        for name in ("serve", "worker"):
            log = cluster.sandbox.daemon(name).log.read_text()
            print(log)
            assert "Traceback" not in log.replace("Trying to re-establish the connection...\nTraceback", "")


class Cluster:
    def __init__(self, top):
        self.top, self.tier = top, top / "tier"
        self.sandbox = Sandbox(top / "sandbox")
        self.work = None

    def new_workplace(self):
        """A directory in the source that everyone may write to; commands run there."""
        self.work = Path(tempfile.mkdtemp(dir=self.top / "data"))
        self.work.chmod(0o777)
        return self.work

    def environment(self, **variables):
        return {"PATH": f"{BIN}:/usr/bin:/bin", "LANG": "C.UTF-8", **self.sandbox.environment(), **variables}

    def run(self, *command, user=ALICE, check=True, **variables):
        return run_as(user, *command, env=self.environment(**variables), cwd=self.work or "/", check=check)

    def stager(self, *arguments, user=ALICE, check=True):
        return self.run("stager", *arguments, user=user, check=check)

    def report(self, *arguments, user="root"):
        return json.loads(self.stager(*arguments, "--json", user=user).stdout)

    def sbatch(self, script, *options, user=ALICE, check=True, **variables):
        path = self.work / f"job-{time.time_ns()}.sh"
        path.write_text("#!/bin/bash\n" + textwrap.dedent(script).lstrip("\n"))
        return self.run("sbatch", "--parsable", *options, path, user=user, check=check, **variables)

    def submit(self, script, *options, user=ALICE, **variables):
        return self.sbatch(script, *options, user=user, **variables).stdout.strip()

    def finish(self, script, *options, user=ALICE, **variables):
        job = self.submit(script, *options, user=user, **variables)
        self.stager("wait", job, user=user)
        return job

    def output(self, job):
        return (self.work / f"slurm-{job}.out").read_text()

    def status(self, job):
        return self.report("status", job)[-1]

    def reaches(self, job, state):
        return eventually(lambda: (status := self.status(job))["state"] == state and status)

    def squeue(self, job, field):
        return self.run("squeue", "-h", "-t", "all", "-j", job, "-O", f"{field}:1000").stdout.strip()

    def prefetch(self, path, *options, user=ALICE):
        return self.report("prefetch", path, *options, user=user)

    def stats(self):
        return self.report("stats")

    def pid(self, name):
        return self.sandbox.daemon(name).pid

    def movers(self, user=ALICE):
        uid = str(pwd.getpwnam(user).pw_uid)
        return [pid for pid in processes.movers(self.pid("worker")) if processes.status(pid).get("Uid", "-")[0] == uid]

    def kill(self, name):
        os.kill(self.pid(name), signal.SIGKILL)
        eventually(lambda: not self.pid(name))

    @contextmanager
    def frozen(self, name):
        os.kill(self.pid(name), signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self.pid(name), signal.SIGCONT)

    def wipe_redis(self):
        self.run("redis-cli", "-s", self.sandbox.top / "redis/socket", "flushall", user="root")

    def is_clean(self):
        """No pin, reservation, job directory, link or temporary file is left, and the books match the disk."""
        stats, entries = self.stats(), self.report("cache", "ls")
        leftovers = [path for area in ("jobs", "tmp", "trash") for path in self.top.glob(f"tier*/{area}/*")]
        return (
            not leftovers
            and not list(self.sandbox.top.glob("jobs/sandbox/*"))
            and not any(tier["pinned_bytes"] for tier in stats["tiers"].values())
            and sum(tier["used_bytes"] for tier in stats["tiers"].values()) == sum(e["charged_bytes"] for e in entries)
            and {path.name for path in self.top.glob("tier*/cache/*")} == {entry["id"] for entry in entries}
        )

    def reset(self):
        print(
            self.run("scontrol", "--oneliner", "show", "job").stdout[-3000:], self.stager("status", user="root").stdout
        )
        self.run("scancel", "--partition=main", user="root")
        eventually(lambda: not self.run("squeue", "-h").stdout)

        def settled():
            jobs = [job for job in self.report("status") if job.get("directory") or job["state"] == "staging"]
            for job in jobs:
                self.stager("discard", job["job"], user="root", check=False)
            return not jobs

        eventually(settled)
        for entry in self.report("cache", "ls"):
            self.stager("cache", "unpin", entry["id"], user="root", check=False)
            self.stager("cache", "evict", entry["id"], user="root", check=False)
        eventually(self.is_clean)
        shutil.rmtree(self.work, ignore_errors=True)
