import os
import re
import time

import click

from stager import client
from stager.cli.arguments import in_full
from stager.cli.output import json_option, print_json, print_lines, print_table
from stager.units import format_duration, format_size


def _named(entry: str) -> str:
    return entry if re.fullmatch(r"\d+-[0-9a-f]{12}", entry) or "://" in entry else os.path.realpath(in_full(entry))


@click.group()
def cache() -> None:
    """Look at the cache and manage it."""


@cache.command()
@json_option
def ls(as_json: bool) -> None:
    """List the entries that you have staged. Operators see all."""
    entries = client.call("entries")
    if as_json:
        print_json(entries)
        return
    rows = (
        (e["id"], e["tier"], e["state"], format_size(e["size_bytes"]), e["files"], e["pins"], e["hits"],
         format_duration(time.time() - e["used_at"]), e["source"])
        for e in entries
    )  # fmt: skip
    print_table(("ID", "TIER", "STATE", "SIZE", "FILES", "PINS", "HITS", "IDLE", "SOURCE"), rows)


@cache.command()
@click.argument("entry")
def unpin(entry: str) -> None:
    """End your prefetch pins on ENTRY, an id, source or staged path."""
    print_lines(client.call("unpin", path=_named(entry)))


@cache.command()
@click.argument("entry")
def evict(entry: str) -> None:
    """Remove ENTRY, an id, source or staged path, unless it is in use. For operators."""
    print_lines(client.call("evict", path=_named(entry), timeout_s=None))
