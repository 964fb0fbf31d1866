import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from stager import client
from stager.cli.arguments import duration, in_full
from stager.cli.output import json_option, print_json
from stager.credentials import CREDENTIAL_VARIABLES
from stager.units import format_size

Report = dict[str, Any]


@contextmanager
def _progress() -> Iterator[Callable[[Report], None]]:
    """A bar on a terminal; elsewhere a line for each new activity or tenth of the transfer."""
    if not sys.stderr.isatty():
        shown: set[tuple[str, int]] = set()

        def line(report: Report) -> None:
            step = (
                report["activity"].partition(",")[0],
                10 * report["moved_bytes"] // (report["total_bytes"] or 1),
            )
            if step not in shown:
                shown.add(step)
                click.echo(report["activity"], err=True)

        yield line
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None)
        yield lambda r: bar.update(
            task, description=r["activity"], completed=r["moved_bytes"], total=r["total_bytes"] or None
        )


@click.command()
@click.argument("source")
@click.option(
    "--pin",
    "pin_s",
    default="1h",
    show_default=True,
    callback=duration,
    metavar="TIME",
    help="How long to keep it open to you.",
)
@json_option
def prefetch(source: str, pin_s: float, as_json: bool) -> None:
    """Bring a path or URL into the cache, pin it, and print its staged path."""
    variables = {name: in_full(os.environ[name]) for name in CREDENTIAL_VARIABLES if name in os.environ}
    report = client.call("prefetch", path=in_full(source), pin_s=pin_s, variables=variables)
    try:
        with _progress() as show:
            while report["state"] == "staging":
                show(report)
                report = client.poll("prefetch", id=report["id"])
    except KeyboardInterrupt:
        client.call("cancel", id=report["id"])
        raise
    if report["error"]:
        raise client.error_from(report["error"])
    (staged,) = report["inputs"]
    if "path" not in staged:
        raise client.error_from({"cause": "interrupted", "message": "the prefetch was cancelled; start it again"})
    if as_json:
        print_json(staged | {"pinned_until": report["until"]})
    else:
        click.echo(f"{staged['found']}: {format_size(staged['size_bytes'])} on tier {staged['tier']}", err=True)
        click.echo(os.fsencode(staged["path"]))
