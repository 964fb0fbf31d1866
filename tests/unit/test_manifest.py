import zlib

from hypothesis import given
from hypothesis import strategies as st

from stager.model import manifest
from stager.model.batches import Batcher
from stager.model.manifest import FILE, Item
from stager.model.usage import Usage
from stager.mover import spool
from stager.system import checksum

names = st.lists(st.sampled_from([b"a", b"n", b"\\", b"\n", b"\r", b"/", b"\xff", b" "]), min_size=1).map(b"".join)
MIB = 1024**2


def item(path, size=MIB, version=b"1", **rest):
    return Item(path, FILE, 0o644, size, -5, version, **rest)


@given(names, names)
def test_any_name_is_one_line(path, origin):
    line = manifest.format_item(item(path, origin=origin))

    assert line.index(b"\n") == len(line) - 1
    assert manifest.parse_item(line) == item(path, origin=origin)


@given(st.lists(st.sets(st.tuples(names, st.sampled_from([b"1", b"2"])), max_size=8), min_size=1, max_size=4))
def test_a_family_is_charged_for_its_union(family):
    manifests = [
        sorted(manifest.format_item(item(path, version=version, notes=b"%d" % -n)) for path, version in files)
        for n, files in enumerate(family)
    ]

    total = sum(manifest.tally(manifests), Usage())

    assert total.size_bytes // MIB == len(set().union(*family))


@given(sizes=st.lists(st.integers(0, 40 * MIB), max_size=30))
def test_batches_cover_each_line_once(tmp_path_factory, sizes):
    path = tmp_path_factory.getbasetemp() / "manifest"
    lines = [manifest.format_item(item(b"%d" % n, size)) for n, size in enumerate(sizes)]
    path.write_bytes(b"".join(lines))
    batcher = Batcher(Usage(sum(sizes), len(sizes)))

    for line, size in zip(lines, sizes, strict=True):
        batcher.add(len(line), size)

    assert [line for span in batcher.spans() for line in manifest.read_span(path, span)] == lines


@given(st.lists(st.binary(max_size=300)), st.integers(0, 200_000))
def test_checksums_of_pieces_and_holes(pieces, zeros):
    joined = checksum.join_all((zlib.adler32(piece), len(piece)) for piece in pieces)

    assert checksum.append_zeros(joined, zeros) == zlib.adler32(b"".join(pieces) + bytes(zeros))


def test_a_listing_too_large_for_memory_is_sorted_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "_RUN_BYTES", 1000)
    items = [item(b"%d" % (n * 7919 % 1000)) for n in range(1000)]
    sorter = spool.Sorter(str(tmp_path / "manifest"), "the tree")

    for each in items:
        sorter.add(each)

    assert list(sorter.lines()) == sorted(map(manifest.format_item, items))
