"""A real Rucio server on SQLite. It has its own environment, because its package and the client's overlap."""

import base64
import hashlib
import json
import os
import signal
import socket
import sqlite3
import subprocess
import zlib
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from rucio.client import Client
from rucio.common.exception import DataIdentifierAlreadyExists

from tests.rigs.cluster import BIN, eventually

SCOPES = {"root": "test", "alice": "user.alice", "bob": "user.bob"}
BATCH = 400  # Rucio joins a batch's names with OR, and SQLite limits an expression's depth to 1000.
SERVER_CONFIG = """
[common]
loglevel = WARNING
[database]
default = sqlite:///{directory}/rucio.db?timeout=60
[bootstrap]
userpass_identity = root
userpass_pwd = rootpw
[cache]
# Rucio would use any memcached on the usual port. A missing socket turns caching off.
url = {directory}/no-memcached
[api]
endpoints = accounts,auth,config,dids,identities,locks,ping,replicas,requests,rses,rules,scopes
"""
CLIENT_CONFIG = """
[client]
rucio_host = {url}
auth_host = {url}
auth_type = userpass
account = {account}
username = {account}
password = {account}pw
"""
# The probe connects to public DNS addresses and has no switch.
NO_LOCATION_PROBE = """
import importlib.util, os
if importlib.util.find_spec("rucio"):
    import rucio.common.client
    rucio.common.client.detect_client_location = lambda: dict(
        ip="127.0.0.1", fqdn="localhost", site=os.environ.get("SITE_NAME", "ROAMING"), latitude=None, longitude=None
    )
"""


@contextmanager
def rucio(directory, pki):
    """Accounts root, alice and bob. Each has the password NAMEpw; alice and bob may also show a proxy."""
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "server.cfg").write_text(SERVER_CONFIG.format(directory=directory))
    python = Path(os.environ.get("STAGER_TEST_RUCIO", "/opt/stager-tools/rucio"), "bin/python")
    # Without -I the script would import this file in place of Rucio.
    command = [python, "-I", Path(__file__).with_name("rucio_server.py")]
    log = directory / "rucio.log"
    with socket.create_server(("127.0.0.1", 0)) as listener, log.open("w") as output:
        url = f"https://127.0.0.1:{listener.getsockname()[1]}"
        process = subprocess.Popen(
            [*command, pki.certificate, pki.key, pki.ca_file, directory / "calls"],
            env={"RUCIO_CONFIG": str(directory / "server.cfg"), "TMPDIR": str(directory)},
            stdin=listener,
            stdout=output,
            stderr=output,
            process_group=0,
        )
    try:
        eventually(lambda: "Booting worker" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        yield Server(directory, pki, url, log)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class Server:
    def __init__(self, directory, pki, url, log):
        self.directory, self.pki, self.url, self.log = directory, pki, url, log

        class PrivateClient(Client):
            TOKEN_PATH_PREFIX = f"{directory}/tokens-"  # By default, all servers' tokens for root share one file.

        login = {"auth_type": "userpass", "creds": {"username": "root", "password": "rootpw"}, "vo": "def"}
        self.client = PrivateClient(rucio_host=url, auth_host=url, account="root", ca_cert=str(pki.ca_file), **login)
        for name in ("alice", "bob"):
            email = f"{name}@example.org"
            self.client.add_account(name, "USER", email)
            self.client.add_identity(name, name, "USERPASS", email, default=True, password=f"{name}pw")
            self.client.add_identity(name, f"CN={name},O=test", "X509", email, default=True)
        for account, scope in SCOPES.items():
            self.client.add_scope(account, scope)

    def admit_token(self, account, jwt):
        """Stores the token as Rucio does once the issuer's keys have confirmed it. It expires when it says."""
        claims = json.loads(base64.urlsafe_b64decode(jwt.split(".")[1] + "=="))
        identity = f"SUB={claims['sub']}, ISS={claims['iss']}"
        with closing(sqlite3.connect(self.directory / "rucio.db", timeout=60)) as database, database:
            database.execute(
                "replace into tokens (token, account, identity, oidc_scope, audience, expired_at, refresh, created_at,"
                " updated_at) values (?, ?, ?, ?, ?, datetime(?, 'unixepoch'), 0, datetime(), datetime())",
                (jwt, account, identity, claims["scope"], claims["aud"], claims["exp"]),
            )

    def add_rse(self, name, urls, site, qos="hdd", tape=False):
        """`urls` are storage prefixes, the preferred one first."""
        self.client.add_rse(name, rse_type="TAPE" if tape else "DISK")
        self.client.update_rse(name, {"qos_class": qos})
        self.client.add_rse_attribute(name, "site", site)
        for priority, url in enumerate(map(urlsplit, urls), 1):
            lan = dict.fromkeys(("read", "write", "delete"), priority)
            wan = lan | dict.fromkeys(("third_party_copy_read", "third_party_copy_write"), priority)
            module = "xrootd" if url.scheme.startswith("root") else "webdav"
            protocol = {"scheme": url.scheme, "hostname": url.hostname, "port": url.port, "prefix": url.path}
            protocol |= {"impl": f"rucio.rse.protocols.{module}.Default", "domains": {"lan": lan, "wan": wan}}
            self.client.add_protocol(name, protocol)
        for account in SCOPES:
            self.client.set_local_account_limit(account, name, -1)

    @staticmethod
    def path_of(scope, name):
        digest = hashlib.md5(f"{scope}:{name}".encode()).hexdigest()
        top = scope.replace(".", "/") if scope.startswith(("user", "group")) else scope
        return f"{top}/{digest[:2]}/{digest[2:4]}/{name}"

    def register(self, scope, files, replicas, dataset=None):
        """`files` maps names to contents, and `replicas` RSEs to the directories behind their prefixes."""
        records = []
        for name, content in files.items():
            sums = {"adler32": f"{zlib.adler32(content):08x}", "md5": hashlib.md5(content).hexdigest()}
            records.append({"scope": scope, "name": name, "bytes": len(content), **sums})
            for top in replicas.values():
                path = Path(top, self.path_of(scope, name))
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
        if dataset:
            with suppress(DataIdentifierAlreadyExists):
                self.client.add_dataset(scope, dataset)
        for start in range(0, len(records), BATCH):
            batch = records[start : start + BATCH]
            for rse in replicas:
                self.client.add_replicas(rse, batch)
            if dataset:
                self.client.attach_dids(scope, dataset, [{"scope": scope, "name": file["name"]} for file in batch])

    def calls(self):
        """Every request so far as (method, path), those of `self.client` included."""
        return [tuple(json.loads(line)) for line in (self.directory / "calls").read_text().splitlines()]

    def client_environment(self, account):
        """The whole environment for Rucio's own command line."""
        home = self.directory / f"client-{account}"
        home.mkdir(exist_ok=True)
        (home / "rucio.cfg").write_text(CLIENT_CONFIG.format(url=self.url, account=account))
        (home / "sitecustomize.py").write_text(NO_LOCATION_PROBE)
        (home / "proxy").touch(0o600)
        (home / "proxy").write_bytes(self.pki.proxy(account))
        return {
            "PATH": f"{BIN}:/usr/bin:/bin",
            "RUCIO_CONFIG": str(home / "rucio.cfg"),
            "X509_CERT_DIR": str(self.pki.ca_directory),
            "X509_USER_PROXY": str(home / "proxy"),
            **dict.fromkeys(("HOME", "TMPDIR", "PYTHONPATH"), str(home)),
        }
