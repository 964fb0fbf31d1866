"""Laying out a sandbox: its directories, keys and configuration."""

import os
import pwd
import shutil
import socket
from contextlib import ExitStack
from pathlib import Path

from ruamel.yaml import YAML

from stager.config.service import Config, find_account
from stager.model.request import User
from stager.policy.schema import Policy
from stager.slurm import hooks

NODES = ("n1", "n2")
OWN_NAMES = ("etc", "log", "run", "slurm", "redis", "jobs")

_DEFAULT_POLICY = Path(__file__).parent.parent / "data" / "policies" / "sandbox.yaml"
_SLURM_CONF = """\
ClusterName=sandbox
SlurmctldHost=localhost({address})
SlurmctldPort={ports[0]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={account}
SlurmdUser={owner}
AuthType=auth/munge
AuthInfo=socket={top}/slurm/munge/socket
StateSaveLocation={top}/slurm/state
SlurmdSpoolDir={top}/slurm/%n
SlurmctldPidFile={top}/slurm/state/slurmctld.pid
SlurmdPidFile={top}/slurm/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=2
ReturnToService=2
SlurmdParameters=config_overrides
BurstBufferType=burst_buffer/lua
JobSubmitPlugins=lua
NodeName=n1 NodeHostname=localhost NodeAddr={address} Port={ports[1]} CPUs=4
NodeName=n2 NodeHostname=localhost NodeAddr={address} Port={ports[2]} CPUs=4
PartitionName=main Nodes=n1,n2 Default=YES MaxTime=INFINITE State=UP
"""
_BURST_BUFFER_CONF = """\
Directive=STAGER
Flags=TeardownFailure
StageInTimeout=2073600
StageOutTimeout=2073600
"""


def account_name() -> str:
    return "slurm" if os.geteuid() == 0 else pwd.getpwuid(os.geteuid()).pw_name


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def _own(directory: Path, account: User, mode: int = 0o755) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    directory.chmod(mode)
    if os.geteuid() == 0:
        os.chown(directory, account.uid, account.gid)


def lay_out(top: Path, policy: Path | None, address: str, release: tuple[int, ...]) -> None:
    account, etc = find_account(account_name()), top / "etc"
    for name in ("etc", "log", *(f"slurm/{node}" for node in NODES)):
        (top / name).mkdir(parents=True, exist_ok=True)
    for name, mode in {"jobs": 0o755, "redis": 0o700, "slurm/state": 0o700, "slurm/munge": 0o755}.items():
        _own(top / name, account, mode)

    key = top / "slurm/munge/key"
    if not key.exists():
        key.touch(0o600)
        key.write_bytes(os.urandom(128))
        os.chown(key, account.uid, -1)

    *ports, metrics_port = _free_ports(4)
    owner = pwd.getpwuid(os.geteuid()).pw_name
    slurm_conf = _SLURM_CONF.format(top=top, address=address, ports=ports, account=account_name(), owner=owner)
    (etc / "slurm.conf").write_text(slurm_conf)
    (etc / "burst_buffer.conf").write_text(_BURST_BUFFER_CONF + ("PollInterval=1\n" if release >= (24, 5) else ""))
    if release >= (23, 11):
        (etc / "cgroup.conf").write_text("CgroupPlugin=disabled\n")

    config = Config(
        root=str(top / "jobs"),
        cluster="sandbox",
        redis=f"unix://{top}/redis/socket",
        policy=str(etc / "policy.yaml"),
        account=account_name(),
        slurm_user=account_name(),
        run_dir=str(top / "run"),
        metrics_port=metrics_port,
    )
    YAML().dump(config.model_dump(), etc / "stager.yaml")
    hooks.install(etc, config)
    _write_policy(top, policy, account)


def _write_policy(top: Path, given: Path | None, account: User) -> None:
    target = top / "etc" / "policy.yaml"
    if given:
        target.write_bytes(given.read_bytes())
    elif not target.exists():
        document = YAML().load(_DEFAULT_POLICY)
        capacity_mib = max(shutil.disk_usage(top).free // 2 // 1024**2, 1)
        document["tiers"]["cache"].update(path=str(top / "cache"), capacity=f"{capacity_mib}M")
        YAML().dump(document, target)
    for tier in Policy.load(target).tiers.values():
        if not os.path.exists(tier.path) or not os.listdir(tier.path):
            _own(Path(tier.path), account)
