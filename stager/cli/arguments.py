"""Reading arguments."""

import os

import click

from stager.errors import from_os
from stager.units import parse_duration


def in_full(path: str) -> str:
    """A path as the service needs it: from the root, with `..` left for the file system to read."""
    try:
        return path if not path or os.path.isabs(path) or "://" in path else os.path.join(os.getcwd(), path)
    except OSError as error:
        raise from_os(error, "find the working directory for", path) from None


def duration(_: click.Context, __: click.Parameter, text: str) -> float:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
