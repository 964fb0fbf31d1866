from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.rigs.cluster import public_directory
from tests.rigs.pki import Pki
from tests.sources.grid import log_everyone_out


@pytest.fixture(scope="module")
def site(users):
    """A directory and a CA for the module's servers, which `start` keeps running until its end."""
    with public_directory() as top, ExitStack() as stack:
        yield SimpleNamespace(top=top, pki=Pki(top / "pki"), start=stack.enter_context)


@pytest.fixture
def cluster(grid):
    """Each module has its own `grid`: the servers, and a cluster whose policy names them."""
    grid.cluster.new_workplace()
    yield grid.cluster
    grid.cluster.reset()
    log_everyone_out(grid.cluster)
