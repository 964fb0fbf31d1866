"""Giving the movers a credential, and taking it back."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from stager import client
from stager.cli.output import json_option, print_json, print_lines
from stager.credentials import kinds_for
from stager.errors import Cause, StagerError, from_os

if TYPE_CHECKING:
    from stager.credentials.secrets import Secret


def _given(kind: str, path: str) -> "Secret":
    from stager.credentials import secrets

    try:
        with click.open_file(path, "rb") as file:
            data = file.read(secrets.LARGEST_BYTES)
    except OSError as error:
        # It is not quoted, since it may be the secret itself.
        raise StagerError(
            Cause.BAD_INPUT, f"--{kind} takes a file, and cannot read that one: {error.strerror}"
        ) from None
    origin = "on standard input" if path == "-" else f"in {path}"
    return secrets.parse(kind, origin, data, os.environ.get("AWS_PROFILE"))


def _found(kinds: list[str]) -> list["Secret"]:
    """The first that is alive, or else the first."""
    from stager.credentials.discovery import discover

    found = filter(None, (discover(kind, os.environ, os.getuid()) for kind in kinds))
    return sorted(found, key=lambda secret: secret.expired)[:1]


def _store(stem: str, secrets: list["Secret"], outdated: set[str]) -> bool:
    """Returns whether any of the outdated kinds was there."""
    from stager.system import durable

    try:
        for secret in secrets:
            durable.write_file(f"{stem}.{secret.kind}", [secret.text.encode()])
        paths = [Path(f"{stem}.{kind}") for kind in outdated - {secret.kind for secret in secrets}]
        for path in (paths := list(filter(Path.exists, paths))):
            path.unlink()
    except OSError as error:
        raise from_os(error, "write in", os.path.dirname(stem)) from None
    return bool(paths)


@click.command()
@click.argument("source")
@click.option("--token", metavar="FILE", help="A file with a bearer token; - is standard input.")
@click.option("--proxy", metavar="FILE", help="An X.509 proxy.")
@click.option("--keys", metavar="FILE", help="AWS's credentials file, or a rucio.cfg with your account.")
@json_option
def login(source: str, as_json: bool, **files: str | None) -> None:
    """Put your credential for SOURCE, a name or URL, where your jobs' transfers find it.

    With no option it is your token or else your proxy, by WLCG's conventions; for S3, your AWS keys.
    """
    place = client.call("login", path=source)
    name, kinds = place["source"], kinds_for(place["kind"])
    secrets = [_given(kind, file) for kind, file in files.items() if file]
    for secret in secrets:
        if secret.kind not in kinds:
            raise StagerError(Cause.BAD_INPUT, f"source {name} takes no {secret.kind}; use --{' or --'.join(kinds)}")
        if secret.kind == "keys" and secret.for_rucio != (place["kind"] == "rucio"):
            wanted = "AWS's credentials file" if secret.for_rucio else "a rucio.cfg with a [client] section"
            raise StagerError(Cause.BAD_INPUT, f"source {name} cannot use {secret}; give it {wanted}")
    if not (secrets := secrets or _found(kinds[:2])):
        places = "$AWS_ACCESS_KEY_ID or ~/.aws/credentials"
        if "token" in kinds:
            places = f"$BEARER_TOKEN, $BEARER_TOKEN_FILE, bt_u{os.getuid()}, $X509_USER_PROXY or x509up_u{os.getuid()}"
        raise StagerError(Cause.NOT_FOUND, f"there is no credential in {places}; get one, or name it with --{kinds[0]}")
    for secret in secrets:
        if secret.expired:
            raise StagerError(Cause.EXPIRED, f"{secret} {secret.expiry}; renew it first")
    # A token replaces a proxy and the reverse, but Rucio's account stays.
    _store(place["stem"], secrets, {"token", "proxy"} if any(secret.kind != "keys" for secret in secrets) else set())
    if as_json:
        print_json([{"source": name, "kind": secret.kind, "expires_at": secret.expires_at} for secret in secrets])
    else:
        print_lines(f"{name}: stored {secret}; it {secret.expiry}" for secret in secrets)


@click.command()
@click.argument("source")
def logout(source: str) -> None:
    """Delete the credential that `login` stored for SOURCE."""
    place = client.call("login", path=source)
    deleted = _store(place["stem"], [], set(kinds_for(place["kind"])))
    print_lines([f"{place['source']}: " + ("your credential is deleted" if deleted else "you were not logged in")])
