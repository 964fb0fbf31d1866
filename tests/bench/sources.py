"""Where the inputs are copied from. Each gives its part of the policy, the URLs for Stager and the peers' variables."""

import os
import shutil
import subprocess
from contextlib import contextmanager, nullcontext
from functools import cached_property
from itertools import islice

from tests.bench import peers
from tests.rigs import delay, mounts
from tests.rigs.pki import Pki
from tests.rigs.rucio import rucio
from tests.rigs.s3 import s3
from tests.rigs.xrootd import xrootd

ROUND_TRIP_MS = 20


class Servers:
    """Each starts when a source first needs it. All keep their data in memory."""

    def __init__(self, top, data, stack):
        self.top, self.data, self.start = top, data, stack.enter_context
        self.pki = Pki(top / "pki")

    @cached_property
    def xrootd(self):
        return self.start(xrootd(self.top / "xrootd", self.data, checksums="adler32"))

    @cached_property
    def s3(self):
        return self.start(s3(self.data / "s3"))

    @cached_property
    def rucio(self):
        return self.start(rucio(self.data / "rucio", self.pki))

    @cached_property
    def _delay(self):
        return delay.build(self.top)

    def port(self, port, far):
        return self.start(delay.delayed(self._delay, port, ROUND_TRIP_MS)) if far else port


class Source:
    flat = False
    """Its copies have no directories."""
    keys = None
    destination = None
    """From an input's URL to a place for outputs, where jobs are timed."""

    def __init__(self, name, servers):
        self.name, self.servers, self.data = name, servers, servers.data
        self.far, self.policy = name.endswith("-far"), {}
        self.suffix = f" at {ROUND_TRIP_MS} ms" * self.far

    @contextmanager
    def holding(self, input_name):
        yield


class Mounted(Source):
    def __init__(self, name, servers):
        super().__init__(name, servers)
        self.peers = peers.SLOW if name == "slow" else peers.LOCAL
        self._slowfs = name == "slow" and mounts.build_slowfs(servers.top)
        self.destination = None if self._slowfs else lambda _: nullcontext("results")

    @contextmanager
    def open(self, input_name):
        """Mounted afresh for each run, so that nobody finds attributes cached."""
        top = self.servers.top / "slow" if self._slowfs else self.data
        with mounts.slowfs(self._slowfs, self.data, top) if self._slowfs else nullcontext():
            yield {self.name: top / input_name}, {"FROM": str(top / input_name)}


class XRootD(Source):
    peers = peers.XROOTD

    def __init__(self, name, servers):
        super().__init__(name, servers)
        address = f"127.0.0.1:{servers.port(servers.xrootd.port, self.far)}"
        self._root, self._http = f"root://{address}//data", f"http://{address}/data"
        self.policy = {name: {"url": self._root}, f"{name}-http": {"url": self._http}}

    @contextmanager
    def holding(self, input_name):
        """The server keeps each checksum in an attribute, so it must own the files."""
        top = self.data / input_name
        subprocess.run(["chown", "-R", "xrootd:", top], check=True)
        names = [path.relative_to(top) for path in top.rglob("*") if path.is_file()]
        lines = (f'url = "{self._http}/{input_name}/{name}"\noutput = "{name}"\n' for name in names)
        (self.servers.top / "list").write_text("".join(lines))
        yield

    @contextmanager
    def open(self, input_name):
        urls = {
            f"XRootD{self.suffix}": f"{self._root}/{input_name}",
            f"WebDAV{self.suffix}": f"{self._http}/{input_name}",
        }
        variables = {"ROOT": f"{self._root}/{input_name}", "LIST": str(self.servers.top / "list")}
        yield urls, variables | {"FROM": f":webdav,url='{self._http}':{input_name}"}

    @contextmanager
    def destination(self, url):
        yield f"{url.rpartition('/')[0]}/results"
        shutil.rmtree(self.data / "results")


class S3(Source):
    peers = peers.S3

    def __init__(self, name, servers):
        super().__init__(name, servers)
        server = servers.s3
        self._url = f"http://127.0.0.1:{servers.port(server.port, self.far)}"
        self.keys = "[default]\naws_access_key_id = {}\naws_secret_access_key = {}\n".format(*server.keys)
        self.policy = {name: {"url": f"s3://data/{name}", "server": self._url}}

    def _remote(self, url, input_name):
        keys = "access_key_id={},secret_access_key={}".format(*self.servers.s3.keys)
        return f":s3,provider=Minio,endpoint='{url}',{keys}:data/{self.name}/{input_name}"

    @contextmanager
    def holding(self, input_name):
        """Uploaded by rclone, which leaves itself an MD5 on files that it sends in parts."""
        remote, rclone = (
            self._remote(self.servers.s3.url, input_name),
            ["env", "-u", "AWS_CA_BUNDLE", "rclone", "--config", "", "-q"],
        )
        subprocess.run([*rclone, "copy", "--transfers", "8", self.data / input_name, remote], check=True)
        yield
        subprocess.run([*rclone, "purge", remote], check=True)

    @contextmanager
    def open(self, input_name):
        urls = {f"S3{self.suffix}": f"s3://data/{self.name}/{input_name}"}
        yield urls, {"FROM": self._remote(self._url, input_name), "AWS_CA_BUNDLE": ""}

    @contextmanager
    def destination(self, url):
        yield f"{url}-results"


class Rucio(Source):
    peers, flat = peers.RUCIO, True
    keys = "[client]\nusername = alice\npassword = alicepw\n"

    def __init__(self, name, servers):
        super().__init__(name, servers)
        server, self._scope = servers.rucio, name.replace("-", "")
        storage = f"root://127.0.0.1:{servers.port(servers.xrootd.port, self.far)}//data/rse"
        url = f"https://127.0.0.1:{servers.port(int(server.url.rpartition(':')[2]), self.far)}"
        server.client.add_scope("root", self._scope)
        server.add_rse(self._scope.upper(), [storage], "SITE")
        self._variables = server.client_environment("alice")
        config = servers.top / f"{name}.cfg"
        with open(self._variables["RUCIO_CONFIG"]) as original:
            config.write_text(original.read().replace(server.url, url))
        self._variables |= {"RUCIO_CONFIG": str(config), "PATH": f"{os.environ['PATH']}:{self._variables['PATH']}"}
        self.policy = {name: {"url": f"rucio://{self._scope}", "server": url}}

    @contextmanager
    def holding(self, input_name):
        paths = (path for path in (self.data / input_name).rglob("*") if path.is_file())
        while files := {f"{input_name}.{path.name}": path.read_bytes() for path in islice(paths, 400)}:
            self.servers.rucio.register(self._scope, files, {self._scope.upper(): self.data / "rse"}, input_name)
        subprocess.run(["chown", "-R", "xrootd:", self.data / "rse"], check=True)
        yield
        shutil.rmtree(self.data / "rse")

    @contextmanager
    def open(self, input_name):
        urls = {f"Rucio{self.suffix}": f"rucio://{self._scope}/{input_name}"}
        yield urls, self._variables | {"DID": f"{self._scope}:{input_name}"}


KINDS = {"slow": Mounted, "local": Mounted}
KINDS |= {kind.__name__.lower() + far: kind for kind in (XRootD, S3, Rucio) for far in ("", "-far")}
