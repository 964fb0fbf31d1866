"""The mover's two identities.

After `assume`, the process is the user with the service account as its saved id. It holds no
capability, the user cannot trace it, and access() answers for the user. Each thread then picks
which of the two it opens files as. A new thread inherits its parent's choice, so pick first.
"""

import ctypes
import os
import pwd
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from stager.errors import Cause, StagerError
from stager.model.request import User

_PR_SET_DUMPABLE = 4
_PR_SET_NO_NEW_PRIVS = 38

# PyDLL keeps the GIL: these calls take less time than handing it over would.
_libc = ctypes.PyDLL(None)
_thread = threading.local()
_user = _service = User(os.geteuid(), os.getegid())


def groups_of(user: User) -> list[int]:
    try:
        return os.getgrouplist(pwd.getpwuid(user.uid).pw_name, user.gid)
    except KeyError:
        raise StagerError(
            Cause.BAD_SETUP,
            f"uid {user.uid} is unknown on {os.uname().nodename}; give it the cluster's accounts",
        ) from None


def assume(user: User, service: User) -> None:
    """Give up root for good. Call this before starting any thread."""
    global _user, _service
    if os.geteuid() == 0:
        os.setgroups(groups_of(user))
        os.setresgid(user.gid, user.gid, service.gid)
        os.setresuid(user.uid, user.uid, service.uid)
        _user, _service = user, service
    elif {user.uid, service.uid} != {os.geteuid()}:
        raise StagerError(Cause.BAD_SETUP, f"the worker cannot act as uid {user.uid}; run it as root")
    _libc.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
    _libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    be_service()
    # setfsuid reports no error; given an invalid id it returns the current one.
    if ctypes.c_uint(_libc.setfsuid(-1)).value != service.uid:
        raise StagerError(Cause.BAD_SETUP, "setfsuid has no effect here; lift the worker's system call filter")


def _become(who: User) -> None:
    if getattr(_thread, "who", None) is not who:
        _libc.setfsgid(who.gid)
        _libc.setfsuid(who.uid)
        _thread.who = who


def be_user() -> None:
    _become(_user)


def be_service() -> None:
    _become(_service)


@contextmanager
def as_user() -> Iterator[None]:
    """For code that otherwise runs as the service."""
    be_user()
    try:
        yield
    finally:
        be_service()


def service_uid() -> int:
    return _service.uid
