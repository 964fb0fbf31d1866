"""What every kind of source does, through real jobs."""

import os
from pathlib import Path

from tests.rigs.cluster import BOB, read_tree
from tests.sources import contract
from tests.sources.grid import MB, deliver, noise, refusal, staged

grid, place = contract.grid, contract.place


def sample(place):
    files = {name: os.fsencode(name) * 3 for name in place.names} | {"empty": b"", "large": noise(35 * MB + 1)}
    return files | ({f"{place.names[0]}.d/deep/{place.names[-2]}": b"nested"} if place.nests else {})


def test_a_tree_arrives_whole_and_is_then_a_hit_for_anyone_who_may_read_it(cluster, place):
    place.put(files := sample(place))

    first = cluster.prefetch(place.url)
    fetched = cluster.stats()["bytes_fetched"]
    second = cluster.prefetch(place.url + "/", user=BOB)
    alone = [cluster.prefetch(place.of(name)) for name in (place.names[0], place.names[-1], "empty")]

    assert read_tree(Path(first["path"])) == files
    assert (first["found"], second["found"], second["path"]) == ("miss", "hit", first["path"])
    assert [Path(one["path"]).read_bytes() for one in alone] == [files[place.names[0]], files[place.names[-1]], b""]
    assert cluster.stats()["bytes_fetched"] == fetched


def test_a_change_costs_only_the_changed_files(cluster, place):
    place.put({"same": noise(MB), "edited": b"old"}, age_s=7200)
    before = staged(cluster, place.url)
    fetched = cluster.stats()["bytes_fetched"]
    place.put(changes := {"added": b"12345"} | ({"edited": b"new"} if place.changes else {}))

    after = staged(cluster, place.url)

    assert read_tree(after) == {"same": noise(MB), "edited": b"old"} | changes
    assert read_tree(before) == {"same": noise(MB), "edited": b"old"}
    assert cluster.stats()["bytes_fetched"] - fetched == sum(map(len, changes.values()))


def test_a_listing_of_several_pages(cluster, place):
    place.put(files := {f"f{number}": b"%d" % number for number in range(1100)})

    assert read_tree(staged(cluster, place.url)) == files


def test_what_is_missing_is_named(cluster, place):
    place.put({"present": b"1"})

    message = refusal(cluster, place.of("absent"))

    assert message.startswith("stager: not-found: ")
    assert "/absent" in message


def test_outputs_arrive_whole_and_come_back(cluster, place):
    files = sample(place)
    if place.changes:
        place.put({"empty": b"is replaced", "other": b"stays"})

    _, done = deliver(cluster, files, f"out results to={place.url}", script="ln -s large results/link")

    assert done.returncode == 0, done.stderr
    expected = files | {"link": files["large"]} | ({"other": b"stays"} if place.changes else {})
    assert place.contents() == expected
    assert not place.unfinished(expected)
    assert read_tree(staged(cluster, place.url)) == expected
