import os
from contextlib import ExitStack

import pytest
from hypothesis import settings

from tests.rigs import mounts
from tests.rigs.cluster import cluster_in, ensure_users, public_directory

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def users():
    assert os.geteuid() == 0, "these tests start real servers and act as real users: run deploy/test"
    os.umask(0o022)
    ensure_users()


@pytest.fixture
def top(users):
    with public_directory() as directory:
        yield directory


@pytest.fixture(scope="module")
def shared_cluster(users):
    with public_directory() as directory, cluster_in(directory) as running:
        yield running


@pytest.fixture
def cluster(shared_cluster):
    """Every test ends by checking that nothing is left."""
    shared_cluster.new_workplace()
    yield shared_cluster
    shared_cluster.reset()


@pytest.fixture(scope="session")
def slowfs_program(tmp_path_factory):
    return mounts.build_slowfs(tmp_path_factory.mktemp("slowfs"))


@pytest.fixture
def slow(cluster, slowfs_program):
    """Mounts a view of a directory in which each file takes `size / stream_mb_s` to read."""
    with ExitStack() as stack:

        def mount(directory, stream_mb_s):
            point = directory.with_name(f"slow-{directory.name}")
            stack.enter_context(mounts.slowfs(slowfs_program, directory, point, 0, stream_mb_s))
            return point

        yield mount
