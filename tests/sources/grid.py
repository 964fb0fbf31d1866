"""What the tests of remote sources share."""

import json
import os
import pwd
import random
import time
from contextlib import contextmanager
from pathlib import Path

from tests.rigs.cluster import ALICE, cluster_in, give

MB = 1024**2


def noise(size_bytes, seed=0):
    return random.Random(seed).randbytes(size_bytes)


def lay(directory, files, age_s=3600):
    """Old enough that nothing waits for them to settle."""
    directory.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.write_bytes(content)
        os.utime(path, (time.time() - age_s,) * 2)
    return directory


@contextmanager
def cluster_with(top, pki, sources):
    """Each source times out soon, so that a stall does not hold a test up."""
    entries = ", ".join(
        f"{name}: {json.dumps(({'timeout': '3s'} if 'url' in keys else {}) | keys)}" for name, keys in sources.items()
    )
    policy = f"tiers: {{{{fast: {{{{path: {top}/tier, capacity: 10G}}}}}}}}\nca_directory: {pki.ca_directory}"
    with cluster_in(top, policy, entries.replace("{", "{{").replace("}", "}}")) as cluster:
        yield cluster


def secret_file(cluster, content, user=ALICE):
    path = cluster.work / f"secret-{time.time_ns()}"
    path.touch(0o600)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    give(path, user)
    return path


def log_in(cluster, source, user=ALICE, **secrets):
    options = [word for kind, content in secrets.items() for word in (f"--{kind}", secret_file(cluster, content, user))]
    return cluster.stager("login", source, *options, user=user).stdout


def log_everyone_out(cluster):
    for path in cluster.sandbox.top.glob("jobs/.logins/*/*"):
        path.unlink()


def staged(cluster, url, user=ALICE):
    return Path(cluster.prefetch(url, user=user)["path"])


def refusal(cluster, url, user=ALICE, **variables):
    done = cluster.run("stager", "prefetch", url, user=user, check=False, **variables)
    assert done.returncode, done.stdout
    return done.stderr.splitlines()[-1]


def deliver(cluster, files, line, user=ALICE, script=""):
    """Runs a job that leaves the files in `results`. Returns its id, and how `stager wait` ended."""
    source = lay(cluster.work / f"made-{time.time_ns()}", files)
    job = cluster.submit(f'#STAGER {line}\ncp -r {source} "$STAGER_DIR/results"\ncd "$STAGER_DIR"\n{script}', user=user)
    return job, cluster.stager("wait", job, user=user, check=False)


def uid_of(user):
    return pwd.getpwnam(user).pw_uid
