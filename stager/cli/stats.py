import click

from stager import client
from stager.cli.output import json_option, print_json, print_lines, print_table
from stager.units import format_size


@click.command()
@json_option
def stats(as_json: bool) -> None:
    """Show the hit rate and how full the tiers are."""
    totals = client.call("stats")
    if as_json:
        print_json(totals)
        return
    requests = ", ".join(f"{count} {found}" for found, count in totals["requests"].items())
    rate = "" if totals["hit_rate"] is None else f" (hit rate {totals['hit_rate']:.0%})"
    requested, fetched, delivered = (
        format_size(totals[f"bytes_{kind}"]) for kind in ("requested", "fetched", "delivered")
    )
    print_lines(
        [
            f"inputs:   {requests}{rate}",
            f"bytes:    {requested} requested, {fetched} fetched, {delivered} delivered",
            f"evicted:  {totals['evictions']}",
            f"kept:     {totals['kept_directories']} job directories",
            f"workers:  {totals['workers']}",
            *(f"trouble:  tier {tier}: {message}" for tier, message in totals["troubles"].items()),
            "",
        ]
    )
    rows = (
        (
            name,
            *(format_size(tier[f"{kind}_bytes"]) for kind in ("capacity", "used", "pinned")),
            tier["used_files"],
            tier["entries"],
        )
        for name, tier in totals["tiers"].items()
    )
    print_table(("TIER", "CAPACITY", "USED", "PINNED", "FILES", "ENTRIES"), rows)
