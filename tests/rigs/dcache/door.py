"""The WebDAV door."""

import posixpath
import shutil
from urllib.parse import quote, unquote, urlsplit

from . import pool, properties
from .namespace import wanted
from .server import Refusal, normal


def answer(d, request):
    user = d.limiter.admit(request)
    d.tape.advance()
    if request.command not in METHODS:
        raise Refusal(501)
    METHODS[request.command](d, request, user)


def check_writer(d, user):
    if user in d.read_only:
        raise Refusal(403, "permission denied")


def propfind(d, request, user):
    body = b"".join(request.body)
    found = [(request.name, d.namespace.get(request.name))]
    # DcacheDirectoryResource.getChildren turns a refused or failed listing into an empty one.
    if found[0][1].is_dir and request.headers["Depth"] != "0" and d.namespace.may_read(user, request.name):
        found += d.namespace.children(request.name)
    request.reply(207, properties.multistatus(found, body), {"Content-Type": "application/xml; charset=utf-8"})


def head(d, request, user):
    file = d.namespace.get(request.name)
    headers = {
        "Content-Length": None if file.is_dir else file.size,
        "ETag": properties.etag(file),
        "Last-Modified": properties.modified(file),
        "Accept-Ranges": "bytes",
        "Digest": file.digest(wanted(request.headers, file.sums)),
    }
    request.reply(200, headers=headers)


def get(d, request, user):
    file = d.namespace.get(request.name)
    if not d.namespace.may_read(user, request.name):  # Transfer.readNameSpaceEntry comes before any recall.
        raise Refusal(403, "permission denied")
    if file.is_dir:
        if not request.path.partition("?")[0].endswith("/"):
            raise Refusal(302, headers={"Location": f"https://{request.server.address}{quote(request.name)}/"})
        request.reply(200, b"<html>A listing for people.</html>", {"Content-Type": "text/html"})
    elif file.uploading:
        raise Refusal(500, "the file is still being written")
    elif not file.pools:
        d.stopping.wait(d.block_s)
        raise Refusal(500, "timed out waiting for a pool")
    else:
        request.reply(302, headers=pool.redirect(d, request, file))


def put(d, request, user):
    with d.lock:
        old = d.namespace.find(request.name)
        if old and request.headers["If-None-Match"] in ("*", properties.etag(old)):
            raise Refusal(412)
        check_writer(d, user)
        if old and old.is_dir:
            raise Refusal(405, "a directory has that name")
        try:  # Milton's PutHandler makes missing parents.
            d.namespace.local(request.name).parent.mkdir(parents=True, exist_ok=True)
        except (FileExistsError, NotADirectoryError):
            raise Refusal(409, "a parent is a file") from None
        file = d.namespace.create(request.name)
    if request.expecting:
        request.reply(307, headers=pool.redirect(d, request, file))
    else:
        pool.store(d, request, file, request.headers)


def mkcol(d, request, user):
    with d.lock:
        if not (parent := d.namespace.find(posixpath.dirname(request.name))):
            raise Refusal(409, "no parent")
        if not parent.is_dir:
            raise Refusal(501, "the parent is a file")
        if d.namespace.find(request.name):
            raise Refusal(405, "it exists")
        check_writer(d, user)
        d.namespace.local(request.name).mkdir()
    request.reply(201)


def move(d, request, user):
    """Milton's MoveHandler: unlike RFC 4918's, Overwrite defaults to F. With T, even a whole tree is deleted first."""
    destination = normal(unquote(urlsplit(request.headers.get("Destination", "")).path))
    with d.lock:
        file, old = d.namespace.get(request.name), d.namespace.find(destination)
        if destination == "/" or not d.namespace.local(destination).parent.is_dir():
            raise Refusal(409, "no parent")
        if old is file:
            raise Refusal(403, "the same file")
        if old and request.headers["Overwrite"] != "T":
            raise Refusal(412)
        check_writer(d, user)
        if old:
            remove(d, old)
        try:
            d.namespace.rename(request.name, destination)
        except OSError as error:
            raise Refusal(500, error.strerror) from None
    request.reply(204 if old else 201)


def delete(d, request, user):
    with d.lock:
        file = d.namespace.get(request.name)
        check_writer(d, user)
        remove(d, file)
    request.reply(204)


def remove(d, file):
    if file.local == d.namespace.root:
        raise Refusal(403, "permission denied")
    if file.is_dir:
        shutil.rmtree(file.local)  # Milton's DeleteHelperImpl empties it first.
    else:
        file.local.unlink()
    del d.namespace.files[file.status.st_ino]


METHODS = {"PROPFIND": propfind, "HEAD": head, "GET": get, "PUT": put, "MKCOL": mkcol, "MOVE": move, "DELETE": delete}
