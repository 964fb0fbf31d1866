import shlex
from pathlib import Path

import click

directory_argument = click.argument(
    "directory", metavar="DIR", type=click.Path(file_okay=False, resolve_path=True, path_type=Path)
)


@click.group()
def sandbox() -> None:
    """Try Stager on a private two-node Slurm."""


@sandbox.command()
@directory_argument
@click.option(
    "--policy",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Default: one tier under DIR, and any path as a source.",
)
def up(directory: Path, policy: Path | None) -> None:
    """Start Slurm, Redis, the service and a worker under DIR, on loopback.

    Started by root it serves every user of the machine; started by anyone else, that user alone.
    """
    from stager.sandbox import Sandbox

    Sandbox(directory).up(policy)
    quoted = shlex.quote(str(directory))
    click.echo(f'The sandbox is up. Use it with:  eval "$(stager sandbox env {quoted})"')
    click.echo(f"Stop it with:  stager sandbox down {quoted}")


@sandbox.command()
@directory_argument
def env(directory: Path) -> None:
    """Print the export lines that point sbatch and stager at the sandbox."""
    from stager.sandbox import Sandbox

    for name, value in Sandbox(directory).environment().items():
        click.echo(f"export {name}={shlex.quote(value)}")


@sandbox.command()
@directory_argument
def down(directory: Path) -> None:
    """Cancel the sandbox's jobs and stop it. Its files stay, and `up` starts it again."""
    from stager.sandbox import Sandbox

    Sandbox(directory).down()
    click.echo(f"The sandbox is down, and its jobs are cancelled. Its files are still in {directory}.")
