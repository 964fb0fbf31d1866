"""Running and installing the service."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from stager.errors import from_os

if TYPE_CHECKING:
    from stager.config.service import Config

config_option = click.option(
    "--config", "path", type=click.Path(path_type=Path), envvar="STAGER_CONFIG", show_envvar=True,
    default="/etc/stager/stager.yaml", show_default=True, help="The service's configuration.",
)  # fmt: skip


def _load(path: Path) -> "Config":
    import logging

    from stager.config.service import Config

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("stager").setLevel(logging.DEBUG if os.environ.get("STAGER_DEBUG") else logging.INFO)
    return Config.load(path)


@click.command()
@config_option
def serve(path: Path) -> None:
    """Run the service, on the host of slurmctld."""
    from stager import server

    server.serve(_load(path))


@click.command()
@config_option
@click.option("--name", default=os.uname().nodename, help="Unique among the workers. Default: the host's name.")
@click.option(
    "--slots",
    type=click.IntRange(1, 64),
    help="Copies at once for each source and tier. Default: one a core, from 2 to 16.",
)
@click.option(
    "--reach",
    multiple=True,
    metavar="NAME",
    help="A source or tier that this host mounts; repeat it. Default: all.",
)
def worker(path: Path, name: str, slots: int | None, reach: tuple[str, ...]) -> None:
    """Run a worker, as root, on a host that mounts the sources and tiers."""
    from stager.worker import work

    work(_load(path), name, slots or min(max(len(os.sched_getaffinity(0)), 2), 16), reach)


@click.command()
@config_option
@click.argument("directory", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
def hooks(path: Path, directory: Path) -> None:
    """Write the Lua hooks into DIRECTORY, the one that holds slurm.conf."""
    from stager.slurm.hooks import install

    try:
        kept = install(directory, _load(path))
    except OSError as error:
        raise from_os(error, "write", error.filename) from None
    click.echo(f"The hooks are in {directory}.")
    if "job_submit.lua" in kept:
        click.echo(
            "Your job_submit.lua was kept. If it does not call Stager yet, add these two lines:\n"
            f'  local stager = dofile("{directory}/stager/submit.lua")   -- at the top\n'
            "  return stager.submit(job_desc)   -- in slurm_job_submit, for the final `return slurm.SUCCESS`"
        )
    if "burst_buffer.lua" in kept:
        click.echo("Your burst_buffer.lua was kept, but Slurm runs only one: move it away and run this again.")
        raise SystemExit(1)
