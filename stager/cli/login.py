"""Giving the movers a credential, and taking it back."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

from stager import client
from stager.cli.output import json_option, print_json, print_lines
from stager.errors import Cause, StagerError, from_os

if TYPE_CHECKING:
    from stager.credentials.secrets import Secret

_KINDS = {"s3": ["keys"], "rucio": ["token", "proxy", "keys"]}


def _given(kind: str, file: BinaryIO) -> "Secret":
    from stager.credentials import secrets

    return secrets.parse(kind, f"in {file.name}", file.read(secrets.LARGEST_BYTES), os.environ.get("AWS_PROFILE"))


def _found(kinds: list[str]) -> list["Secret"]:
    """The first that is alive, or else the first."""
    from stager.credentials.discovery import discover

    found = filter(None, (discover(kind, os.environ, os.getuid()) for kind in kinds))
    return sorted(found, key=lambda secret: secret.expired)[:1]


def _store(stem: str, secrets: list["Secret"]) -> None:
    """In place of whatever was there."""
    from stager.credentials.secrets import KINDS
    from stager.system import durable

    try:
        for secret in secrets:
            durable.write_file(f"{stem}.{secret.kind}", [secret.text.encode()])
        for kind in set(KINDS) - {secret.kind for secret in secrets}:
            Path(f"{stem}.{kind}").unlink(missing_ok=True)
    except OSError as error:
        raise from_os(error, "write in", os.path.dirname(stem)) from None


@click.command()
@click.argument("source")
@click.option("--token", type=click.File("rb"), help="A file with a bearer token; - is standard input.")
@click.option("--proxy", type=click.File("rb"), help="An X.509 proxy.")
@click.option("--keys", type=click.File("rb"), help="AWS's credentials file, or a rucio.cfg with your account.")
@json_option
def login(source: str, as_json: bool, **files: BinaryIO | None) -> None:
    """Put your credential for SOURCE, a name or URL, where your jobs' transfers find it.

    With no option it is your token or else your proxy, by WLCG's conventions; for S3, your AWS keys.
    """
    place = client.call("login", path=source)
    name, kinds = place["source"], _KINDS.get(place["kind"], ["token", "proxy"])
    secrets = [_given(kind, file) for kind, file in files.items() if file]
    for secret in secrets:
        if secret.kind not in kinds:
            raise StagerError(Cause.BAD_INPUT, f"source {name} takes no {secret.kind}; use --{' or --'.join(kinds)}")
    if not (secrets := secrets or _found(kinds[:2])):
        places = "$AWS_ACCESS_KEY_ID or ~/.aws/credentials"
        if "token" in kinds:
            places = f"$BEARER_TOKEN, $BEARER_TOKEN_FILE, bt_u{os.getuid()}, $X509_USER_PROXY or x509up_u{os.getuid()}"
        raise StagerError(Cause.NOT_FOUND, f"there is no credential in {places}; get one, or name it with --{kinds[0]}")
    for secret in secrets:
        if secret.expired:
            raise StagerError(Cause.EXPIRED, f"{secret} {secret.expiry}; renew it first")
    _store(place["stem"], secrets)
    if as_json:
        print_json([{"source": name, "kind": secret.kind, "expires_at": secret.expires_at} for secret in secrets])
    else:
        print_lines(f"{name}: stored {secret}; it {secret.expiry}" for secret in secrets)


@click.command()
@click.argument("source")
def logout(source: str) -> None:
    """Delete the credential that `login` stored for SOURCE."""
    place = client.call("login", path=source)
    _store(place["stem"], [])
    print_lines([f"{place['source']}: no credential of yours is stored"])
