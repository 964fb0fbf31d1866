"""Real XRootD servers. They run as the user xrootd, who must be able to reach every directory they are given."""

import json
import re
import shutil
import socket
import sqlite3
import subprocess
import time
from contextlib import ExitStack, closing, contextmanager

from tests.rigs.cluster import eventually, give
from tests.rigs.pki import ANY_AUDIENCE, ISSUER, MONTH_S

USER = "xrootd"
# The names differ from tokens' subjects, so that a token gets nothing beyond its scopes.
AUTHDB = "u x509alice /data a\nu x509bob {bob}\n"
# xrootd has no option for the address to bind, but takes a listening socket as systemd would pass it.
LAUNCH = 'LISTEN_PID=$$ LISTEN_FDS=1 exec xrootd "$@" 3<&0 </dev/null'


@contextmanager
def xrootd(directory, data, pki=None, checksums="adler32 md5", extra=""):
    """Exports `data` as /data over root and HTTP on one port: to anyone, or with `pki` over TLS to known users.

    A token may do what its scopes say, alice's proxy everything, and bob's only stat and checksum.
    """
    with closing(Server(directory, data)) as server:
        data.mkdir(parents=True, exist_ok=True)
        (directory / "export/data").symlink_to(data)
        server.own()
        server.configure(
            f"xrd.protocol http:{server.port} libXrdHttp.so",
            f"xrootd.chksum {checksums}" if checksums else "",
            _security(directory, pki) if pki else "",
            extra,
        )
        server.start()
        yield server


@contextmanager
def redirector(directory, to_address):
    """Sends every root:// request on to another server."""
    with closing(Server(directory, None)) as server:
        server.configure(
            f"xrootd.redirect {to_address} chksum chmod dirlist locate mkdir mv prepare rm rmdir stat trunc",
            f"xrootd.redirect {to_address} /",  # Opens can only be redirected by path.
        )
        server.start()
        yield server


@contextmanager
def managed(directory, count):
    """A manager and its data servers, each with its own `data`. cmsd binds every address: use `private_network`."""
    with ExitStack() as stack:
        servers = [
            stack.enter_context(closing(Server(directory / str(n), directory / f"{n}/export/data")))
            for n in range(count + 1)
        ]
        for number, server in enumerate(servers):
            server.data.mkdir()
            server.own()
            server.configure(
                f"all.role {'server' if number else 'manager'}",
                "all.manager localhost:1213",
                "" if number else "xrd.port 1213 if exec cmsd",
                f"cms.delay startup 1 servers {count} lookup 1 qdl 1",
                "cms.space min 1m 2m",
                "xrootd.chksum adler32",
                f"if exec xrootd\nxrd.protocol http:{server.port} libXrdHttp.so\nfi",
            )
            state = server.directory / "state"
            command = ["cmsd", "-I", "v4", "-c", state / "xrootd.cfg", "-l", state / "cmsd.log"]
            cmsd = stack.enter_context(subprocess.Popen(command, user=USER, group=USER, extra_groups=[], cwd=state))
            stack.callback(cmsd.kill)
            server.start()
        locate = ["xrdfs", f"localhost:{servers[0].port}", "locate", "*"]
        eventually(lambda: subprocess.run(locate, capture_output=True).stdout.count(b"Server") == count)
        yield servers


class Server:
    def __init__(self, directory, data):
        self.directory, self.data, self.log = directory, data, directory / "xrootd.log"
        (directory / "export").mkdir(parents=True)
        (directory / "state").mkdir()
        self.process = None
        # Bound but never listening: while the server is stopped, its port refuses connections and nobody can take it.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind(("127.0.0.1", 0))
        self.port = self._reservation.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"

    def configure(self, *lines):
        state = self.directory / "state"
        common = [f"xrd.port {self.port}", "all.export /data", f"oss.localroot {self.directory}/export"]
        common += [f"all.adminpath {state}", f"all.pidpath {state}"]
        (state / "xrootd.cfg").write_text("\n".join([*common, *lines, ""]))
        give(state, USER)

    def own(self):
        """Lets the server write in directories that the test has made."""
        give(self.data, USER)

    def let_bob_list(self):
        """Restarts so that bob's proxy can list directories, yet read none of the files that exist now.

        XRootD has one privilege for both listing and reading, so each file needs a rule. Rules are prefixes
        without white space, and the first that matches counts.
        """
        paths = {f"/data/{path.relative_to(self.data)}".split()[0]: path.is_dir() for path in self.data.rglob("*")}
        rules = [f"{path} {'lr' if paths[path] else 'l'}" for path in sorted(paths, reverse=True)]
        bob = " \\\n".join([*rules, "/data lr"])
        (self.directory / "state/authdb").write_text(AUTHDB.format(bob=bob), errors="surrogateescape")
        self.stop()
        self.start()

    def start(self):
        state = self.directory / "state"
        with socket.create_server(("127.0.0.1", self.port), backlog=4096) as listener, self.log.open("ab") as log:
            offset = log.tell()
            self.process = subprocess.Popen(
                ["sh", "-c", LAUNCH, "sh", "-I", "v4", "-c", state / "xrootd.cfg"],
                env={"PATH": "/usr/bin:/bin", "XDG_CACHE_HOME": str(state)},
                cwd=state,
                user=USER,
                group=USER,
                extra_groups=[],
                stdin=listener,
                stdout=log,
                stderr=log,
            )

        def ready():
            assert self.process.poll() is None, self.log.read_text(errors="replace")
            return re.search(rb"------ xrootd \S+ initialization completed", self.log.read_bytes()[offset:])

        eventually(ready)

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def close(self):
        self.stop()
        self._reservation.close()


def _security(directory, pki):
    state = directory / "state"
    # xrootd accepts only a key that is its own.
    certificate, key = shutil.copy(pki.certificate, state), shutil.copy(pki.key, state)
    (state / "gridmap").write_text('"/O=test/CN=alice" x509alice\n"/O=test/CN=bob" x509bob\n')
    (state / "authdb").write_text(AUTHDB.format(bob="/data l"))
    (state / "scitokens.cfg").write_text(
        f"[Global]\naudience = {ANY_AUDIENCE}\n[Issuer test]\nissuer = {ISSUER}\nbase_path = /data\n"
    )
    # With fresh keys in its cache, the library never asks the issuer.
    (state / "scitokens").mkdir()
    later = int(time.time()) + MONTH_S
    keys = json.dumps({"jwks": pki.token_keys(), "next_update": later, "expires": later})
    with closing(sqlite3.connect(state / "scitokens/scitokens_cpp.sqllite")) as cache, cache:
        cache.execute("create table keycache (issuer text unique primary key not null, keys text not null)")
        cache.execute("insert into keycache values (?, ?)", (ISSUER, keys))
    return f"""
xrd.tls {certificate} {key}
xrd.tlsca certdir {pki.ca_directory}
xrootd.seclib libXrdSec.so
sec.protocol ztn
sec.protocol gsi -certdir:{pki.ca_directory} -cert:{certificate} -key:{key} -gridmap:{state}/gridmap -crl:0
ofs.authorize
ofs.authlib ++ libXrdAccSciTokens.so config={state}/scitokens.cfg
acc.authdb {state}/authdb
http.header2cgi Authorization authz
http.gridmap {state}/gridmap
"""
