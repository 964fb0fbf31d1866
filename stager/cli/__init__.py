"""The command line. Commands parse, call and print; each imports what it needs only when it runs."""

import sys

import click

from stager import __version__
from stager.cli import cache, jobs, login, prefetch, sandbox, services, stats
from stager.errors import EXIT_CODES, StagerError


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="stager")
def stager() -> None:
    """Stage data for Slurm jobs. Add #STAGER lines to a batch script, and follow the job here."""


for command in (
    jobs.status, jobs.wait, jobs.retry, jobs.rescue, jobs.discard, prefetch.prefetch, stats.stats, cache.cache,
    login.login, login.logout, services.serve, services.worker, services.hooks, sandbox.sandbox,
):  # fmt: skip
    stager.add_command(command)


def main() -> None:
    try:
        stager(prog_name="stager")
    except StagerError as error:
        click.echo(f"stager: {error}", err=True)
        sys.exit(EXIT_CODES.get(error.cause, 1))
