"""What every remote source does when the network cuts, stalls or corrupts a transfer."""

import os

import pytest

from tests.rigs.cluster import eventually, read_tree
from tests.sources import contract
from tests.sources.contract import remote
from tests.sources.grid import MB, deliver, noise, refusal, staged

grid, place = contract.grid, contract.place


@remote
@pytest.mark.parametrize("fault", ["cut", "stall"])
def test_a_broken_download_is_resumed(cluster, place, fault):
    place.put({"large": (content := noise(40 * MB))})
    before = place.wire.carried["down"]
    place.wire.fault(fault, 30 * MB)

    assert (staged(cluster, place.url) / "large").read_bytes() == content
    assert place.wire.faults == 1
    assert place.wire.carried["down"] - before < 60 * MB


@remote
def test_a_corrupted_download_is_never_granted(cluster, place):
    place.put({"file": (content := noise(2 * MB)), "small": b"fine"})
    place.wire.fault("flip", MB, always=True)

    assert "should have the checksum" in refusal(cluster, place.url)
    place.wire.fault("flip", MB)
    assert read_tree(staged(cluster, place.url)) == {"file": content, "small": b"fine"}
    assert place.wire.faults == 1


@pytest.mark.parametrize("place", ["s3"], indirect=True)
def test_an_object_of_uneven_parts_is_verified_too(grid, cluster, place):
    grid.s3.put(f"{place.prefix}/file", content := noise(14 * MB), part_sizes=[7 * MB, 5 * MB])
    place.wire.fault("flip", 13 * MB)

    assert (staged(cluster, place.url) / "file").read_bytes() == content
    assert place.wire.faults == 1


@remote
def test_a_corrupted_upload_gets_no_name_and_nor_do_the_others(cluster, place):
    place.put({"other": b"stays"})
    place.wire.fault("flip", MB, "up", always=True)
    files = {"file": noise(2 * MB), "small": b"fine"}

    job, done = deliver(cluster, files, f"out results to={place.url}")

    assert done.stderr.startswith("stager: damaged: ")
    assert place.contents() == {"other": b"stays"}
    assert not place.unfinished(files)
    place.wire.fault("cut", MB, "up")
    cluster.stager("retry", job)
    assert place.contents() == files | {"other": b"stays"}
    assert not place.unfinished(files)


@remote
def test_an_upload_whose_mover_is_killed_leaves_nothing(cluster, place):
    place.put({"other": b"stays"})
    place.wire.fault("stall", 5 * MB, "up")
    job = cluster.submit(f"#STAGER out result into={place.url}\nhead -c 10M /dev/zero > $STAGER_DIR/result")
    eventually(lambda: place.wire.faults)

    assert "result" not in place.contents()
    for mover in cluster.movers():
        os.kill(mover, 9)
    cluster.stager("wait", job)
    assert place.contents() == {"other": b"stays", "result": bytes(10 * MB)}
    assert not place.unfinished(["result"])
