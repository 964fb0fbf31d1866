"""`stager serve`: HTTP over a unix socket for hooks and commands, and totals on loopback."""

import asyncio
import fcntl
import logging
import os
import resource
import signal
import socket
from pathlib import Path

import uvicorn
from starlette.applications import Starlette

from stager.config.service import Config, find_account
from stager.errors import Cause, StagerError, from_os
from stager.jobs.service import Service
from stager.policy.schema import Policy
from stager.server import api, hooks, metrics
from stager.server.peers import PeerProtocol
from stager.slurm.hooks import job_environment, markers_directory
from stager.state.connection import load_modules
from stager.system import acl, durable, identity

log = logging.getLogger(__name__)

_BACKLOG = 4096


def serve(config: Config) -> None:
    asyncio.run(_serve(config, Policy.load(Path(config.policy))))


async def _serve(config: Config, policy: Policy) -> None:
    service = Service(config, policy)
    private = _server(Starlette(routes=[*hooks.routes(service), *api.routes(service)]))
    public = _server(Starlette(routes=metrics.routes(service)))
    load_modules(config.redis)
    try:
        _become_the_account(config)
        _prepare_run_dir(config, policy)
        await service.resume()
        await private.startup([_listen(config.socket)])
        if config.metrics_port:
            await public.startup([socket.create_server(("127.0.0.1", config.metrics_port))])
    except OSError as error:
        raise from_os(error, "use", error.filename or f"{config.socket} or the metrics port") from None
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    log.info("serving cluster %s at %s", config.cluster, config.socket)
    running = asyncio.ensure_future(service.run())
    await asyncio.wait([running, asyncio.ensure_future(stopping.wait())], return_when=asyncio.FIRST_COMPLETED)
    if running.done():
        failure = running.exception()
        log.error("stopping: %s", failure, exc_info=None if isinstance(failure, StagerError) else failure)
    else:
        await asyncio.wait([asyncio.ensure_future(service.site.store.sync())], timeout=2)
    # Everything resumes from its record. Unwinding the tasks would cancel transfers and drop pins.
    os._exit(1 if running.done() else 0)


def _server(app: Starlette) -> uvicorn.Server:
    config = uvicorn.Config(
        app, http=PeerProtocol, ws="none", lifespan="off", log_config=None, log_level="warning",
        access_log=False, proxy_headers=False, backlog=_BACKLOG,
    )  # fmt: skip
    config.load()
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    return server


def _become_the_account(config: Config) -> None:
    account = find_account(config.account)
    # Every waiting hook holds a connection.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    os.umask(0o022)
    os.makedirs(config.run_dir, exist_ok=True)
    os.chdir("/")
    if os.geteuid() == 0:
        os.chown(config.run_dir, account.uid, account.gid)
        os.setgroups(identity.groups_of(account))
        os.setgid(account.gid)
        os.setuid(account.uid)
    elif os.geteuid() != account.uid:
        raise StagerError(Cause.BAD_SETUP, f"the service runs as {config.account}; start it as that or as root")


def _prepare_run_dir(config: Config, policy: Policy) -> None:
    lock = os.open(os.path.join(config.run_dir, "lock"), os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise StagerError(Cause.BAD_SETUP, f"a service is running in {config.run_dir} already") from None
    os.makedirs(markers_directory(config), 0o700, exist_ok=True)
    acl.admit(markers_directory(config), [find_account(config.slurm_user).uid], acl.EVERYTHING)
    environment = job_environment(config, (tier.path for tier in policy.tiers.values()))
    durable.write_file(os.path.join(config.run_dir, "job-environment"), [environment], 0o644)


def _listen(path: str) -> socket.socket:
    Path(path).unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(path)
    # Anyone may connect: the kernel says who they are.
    os.chmod(path, 0o666)
    return listener
