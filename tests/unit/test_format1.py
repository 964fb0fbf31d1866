"""What format 1 stored must open, whole, in every later release. The samples are never rewritten."""

import json
from pathlib import Path

from stager.directives.envelope import open_envelope
from stager.model import codec, manifest
from stager.model.records import AnyRecord

SAMPLES = Path(__file__).with_name("format1")


def holds(now, stored):
    """Later releases may add fields."""
    if isinstance(stored, dict):
        return all(key in now and holds(now[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(now) == len(stored) and all(map(holds, now, stored))
    return now == stored


def test_records():
    kinds = set()
    for line in (SAMPLES / "records.jsonl").read_bytes().splitlines():
        record = codec.decode(line, AnyRecord)
        kinds.add(type(record).__name__)

        assert holds(json.loads(codec.encode(record)), json.loads(line))
    assert kinds == {"Attempt", "Counters", "Entry", "Prefetch", "Storage"}


def test_manifest():
    items = [manifest.parse_item(line) for line in manifest.read_lines(SAMPLES / "manifest")]

    assert [(item.path.partition(b"/set")[2], item.kind, item.size, item.origin, item.notes) for item in items] == [
        (b"", b"d", 0, b"", b""),
        (b"/a b\n", b"f", 1, b"", b"adler32:00320032"),
        (b"/d", b"d", 0, b"", b""),
        (b"/d/e", b"f", 2, b"", b"adler32:00980065"),
        (b"/l", b"l", 0, b"d/e", b""),
    ]


def test_envelope():
    envelope = open_envelope((SAMPLES / "envelope").read_text())

    assert envelope.lines == [("line 2", " in set as=x/y; out r to=r-%j; out *.log into=$LOGS when=always")]
    assert envelope.variables == {"LOGS": "logs"}
