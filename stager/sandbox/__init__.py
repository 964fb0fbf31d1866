"""A private Slurm, Redis, service and worker under one directory, on loopback."""

import ipaddress
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from stager import client
from stager.config.service import Config, find_account
from stager.errors import Cause, StagerError, from_os
from stager.policy.schema import Policy
from stager.sandbox import files
from stager.sandbox.daemons import Daemon

DAEMONS = ("munged", "redis", "serve", "worker", "slurmctld", *files.NODES)

_PACKAGES = "slurmctld slurmd slurm-client munge lua-posix redis-server"
_PROGRAMS = ("slurmctld", "slurmd", "sinfo", "munged", "redis-server")
_LONGEST_DIRECTORY = 107 - len("/slurm/n1/n1_4294967295.4294967295")
_PASSED_ON = ("LANG", "TZ", "STAGER_DEBUG", "PYTHONPATH", "LD_LIBRARY_PATH", "LUA_PATH", "LUA_CPATH")


def _loopback_address() -> str | None:
    """Slurm binds to whatever the host's name resolves to. That, if it is on loopback."""
    with suppress(OSError):
        address = socket.gethostbyname(socket.gethostname())
        return address if ipaddress.ip_address(address).is_loopback else None
    return None


class Sandbox:
    def __init__(self, top: Path) -> None:
        self.top = top
        self._config = top / "etc" / "stager.yaml"
        self._variables = {name: os.environ[name] for name in _PASSED_ON if name in os.environ} | {
            "PATH": os.environ.get("PATH", os.defpath) + ":/usr/sbin:/sbin",
            "SLURM_CONF": str(top / "etc" / "slurm.conf"),
            "STAGER_CONFIG": str(self._config),
        }

    def daemon(self, name: str) -> Daemon:
        return Daemon(name, self.top / "log" / f"{name}.pid", self.top / "log" / f"{name}.log")

    def environment(self) -> dict[str, str]:
        if not self._config.exists():
            raise StagerError(Cause.NOT_FOUND, f"{self.top} is no sandbox; start one with `stager sandbox up`")
        config = Config.load(self._config)
        return {
            "SLURM_CONF": self._variables["SLURM_CONF"],
            "STAGER_CONFIG": str(self._config),
            "STAGER_SOCKET": config.socket,
            "STAGER_URL": f"http://127.0.0.1:{config.metrics_port}",
        }

    def up(self, policy: Path | None = None) -> None:
        if policy:
            Policy.load(policy)
        previous_umask = os.umask(0o022)
        try:
            self._check()
            release = tuple(map(int, re.findall(r"\d+", self._run("slurmctld", "-V"))[:2]))
            if release < (22, 5):
                raise StagerError(Cause.BAD_SETUP, "Stager needs Slurm 22.05 or later; install a newer one")
            files.lay_out(self.top, policy, _loopback_address() or "127.0.0.1", release)
            try:
                self._start_all()
            except BaseException:
                self.down()
                raise
        except OSError as error:
            raise from_os(error, "use", error.filename or str(self.top)) from None
        finally:
            os.umask(previous_umask)

    def _check(self) -> None:
        def refuse(message: str) -> StagerError:
            return StagerError(Cause.BAD_SETUP, message)

        top = self.top
        if missing := [name for name in _PROGRAMS if not shutil.which(name, path=self._variables["PATH"])]:
            raise refuse(f"{', '.join(missing)} not found; on Debian or Ubuntu: apt-get install {_PACKAGES}")
        if len(str(top)) > _LONGEST_DIRECTORY or not re.fullmatch(r"[\w/.+-]+", str(top), re.ASCII):
            raise refuse(
                f"Slurm cannot keep its sockets in {top}; use at most {_LONGEST_DIRECTORY} letters, digits and /._+-"
            )
        if any(self.daemon(name).pid for name in DAEMONS):
            raise refuse(f"the sandbox in {top} is up already; `stager sandbox down` it first")
        if not (top / "etc/burst_buffer.conf").exists() or not (top / "slurm/munge").exists():
            for name in files.OWN_NAMES:
                if (top / name).exists():
                    raise refuse(f"{top / name} is in the way; use a new or empty directory")
        top.mkdir(parents=True, exist_ok=True)
        if os.geteuid() == 0:
            if not any(top.iterdir()):
                os.chown(top, 0, 0)
            if top.stat().st_uid != 0:
                raise refuse(f"{top} belongs to another user, who could take over root's daemons; use a new directory")
            for parent in top.parents:
                if not parent.stat().st_mode & 0o001:
                    raise refuse(f"Slurm's account and users cannot enter {parent}; use a directory in /var/tmp")
            top.chmod(top.stat().st_mode | 0o055)

    def _start_all(self) -> None:
        for name in DAEMONS:
            self.start(name)
        nodes = (
            "sinfo",
            "--noheader",
            "--Node",
            "--responding",
            "--states=idle,mixed,allocated",
            "--format=%N",
        )
        for node in files.NODES:
            self.daemon(node).wait_until(lambda node=node: node in self._run(*nodes).split())  # type: ignore[misc]
        self.daemon("worker").wait_until(self._ready)

    def _ready(self) -> bool:
        totals = client.call("stats", socket_path=self.environment()["STAGER_SOCKET"])
        for tier, trouble in totals["troubles"].items():
            raise StagerError(Cause.BAD_SETUP, f"tier {tier}: {trouble}")
        return bool(totals["ready"] and totals["workers"])

    def start(self, name: str) -> None:
        """Start one daemon, and wait until it listens."""
        top, munge, daemon = self.top, self.top / "slurm" / "munge", self.daemon(name)
        account = find_account(files.account_name())
        as_account: list[object] = []
        if os.geteuid() == 0:
            as_account = ["setpriv", f"--reuid={account.uid}", f"--regid={account.gid}", "--init-groups"]
        named: list[object] = []
        if not _loopback_address():
            user = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
            named = ["unshare", "--uts", *user, "sh", "-c", 'hostname localhost && exec "$@"', "sh"]
        stager = [sys.executable, "-P", "-m", "stager"]
        commands: dict[str, list[object]] = {
            "munged": [*as_account, "munged", "--foreground", "--force", f"--socket={munge}/socket",
                       f"--key-file={munge}/key", f"--pid-file={munge}/pid", f"--seed-file={munge}/seed"],
            "redis": [*as_account, "redis-server", "--port", 0, "--unixsocket", top / "redis/socket",
                      "--dir", top / "redis", "--appendonly", "yes", "--save", "", "--maxmemory-policy", "noeviction"],
            "serve": [*stager, "serve"],
            "worker": [*stager, "worker"],
            "slurmctld": [*named, *as_account, "slurmctld", "-D"],
            **{node: [*named, "slurmd", "-D", "-N", node] for node in files.NODES},
        }  # fmt: skip
        daemon.start(commands[name], self._variables)
        sockets = {
            "munged": munge / "socket",
            "redis": top / "redis/socket",
            "serve": top / "run/service.sock",
        }
        if name in sockets:
            daemon.wait_until(lambda: _listens(sockets[name]))
        elif name == "slurmctld":
            daemon.wait_until(lambda: "UP" in self._run("scontrol", "ping"))

    def _run(self, *command: str) -> str:
        with suppress(subprocess.TimeoutExpired):
            return subprocess.run(command, env=self._variables, capture_output=True, text=True, timeout=10).stdout
        return ""

    def down(self) -> None:
        self.environment()
        try:
            # Only slurmctld can end the jobs, whose processes would outlive their slurmd.
            if any(self.daemon(node).pid for node in files.NODES) and not self.daemon("slurmctld").pid:
                with suppress(StagerError):
                    self.start("slurmctld")
            if self.daemon("slurmctld").pid:
                self._run("scancel", "--partition=main", "--signal=KILL", "--full")
                self._run("scancel", "--partition=main")
                deadline = time.monotonic() + 10
                while self._run("squeue", "-h", "--states=R,CG,CF,S") and time.monotonic() < deadline:
                    time.sleep(0.1)
            for name in reversed(DAEMONS):
                self.daemon(name).stop()
        except PermissionError:
            raise StagerError(Cause.DENIED, f"the sandbox in {self.top} is another user's; stop it as them") from None


def _listens(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) == 0
