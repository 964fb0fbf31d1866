"""The pool's HTTP mover (HttpPoolRequestHandler). Its only credential is the UUID that a door handed out."""

import base64
import os
import re
import uuid
from collections import namedtuple
from urllib.parse import quote, urlencode

from .namespace import KINDS, wanted
from .server import Refusal

Mover = namedtuple("Mover", "path file writing door_headers")


def redirect(d, request, file):
    key = str(uuid.uuid4())
    d.movers[key] = Mover(request.name, file, request.command == "PUT", request.headers)
    query = urlencode({"dcache-http-uuid": key, "dcache-http-ref": f"https://{request.server.address}"})
    return {"Location": f"http://{d.pool_address}{quote(request.name)}?{query}"}


def answer(d, request):
    writing, key = request.command == "PUT", request.query.get("dcache-http-uuid")
    content = {name.lower() for name in request.headers if name.lower().startswith("content-")}
    if request.command not in ("GET", "HEAD", "PUT") or (writing and content - {"content-length", "content-md5"}):
        raise Refusal(501)
    if not (mover := d.movers.get(key)):
        if key and (door := request.query.get("dcache-http-ref")):
            raise Refusal(307, headers={"Location": door + quote(request.name)})
        raise Refusal(400)
    if mover.path != request.name:
        raise Refusal(400)
    if mover.writing != writing:
        raise Refusal(405)
    if writing:
        del d.movers[key]
        store(d, request, mover.file, mover.door_headers)
    else:
        request.on_close.append(lambda: d.movers.pop(key, None))
        send(d, request, key, mover)


def send(d, request, key, mover):
    file, size = mover.file, mover.file.size
    if d.namespace.find(mover.path) is not file:
        raise Refusal(500)
    headers = {"Accept-Ranges": "bytes", "Digest": file.digest(wanted(request.headers, file.sums))}
    status, start, end = 200, 0, size
    if request.command == "GET" and "Range" in request.headers:
        start, end = byte_range(request.headers["Range"], size)
        status, headers["Content-Range"] = 206, f"bytes {start}-{end - 1}/{size}"
    elif request.command == "GET":
        d.movers.pop(key, None)
    with open(file.local, "rb") as stream:
        request.reply(status, headers={**headers, "Content-Length": end - start})
        if request.command == "GET" and end > start:
            request.connection.sendfile(stream, start, end - start)


def byte_range(header, size):
    if "," in header:
        raise Refusal(501, "the stand-in serves one range at a time")
    if match := re.fullmatch(r"bytes=(\d+)-(\d*)", header):
        start, end = int(match[1]), min(size, int(match[2] or size) + 1)
    elif match := re.fullmatch(r"bytes=-(\d+)", header):
        start, end = max(0, size - int(match[1])), size
    if not match or start >= end:
        raise Refusal(416 if header.startswith("bytes=") else 400)
    return start, end


def store(d, request, file, door_headers):
    """A failed upload leaves no file. Content-MD5 is checked; a Digest header is not (WriteTransfer)."""
    md5 = request.headers["Content-MD5"] or door_headers["Content-MD5"]
    kind = wanted(request.headers, KINDS)
    file.sums.update(dict.fromkeys(filter(None, [kind, wanted(door_headers, KINDS), md5 and "md5"])))

    def current():
        return d.namespace.find(request.name) is file

    with d.lock:
        if not current():
            raise Refusal(500, "deleted during the upload")
        descriptor = os.open(file.local, os.O_WRONLY)
    try:
        with open(descriptor, "wb") as stream:
            for block in request.body:
                damaged = d.corrupt_uploads and not stream.tell()
                stream.write(bytes([block[0] ^ 0xFF]) + block[1:] if damaged else block)
        with d.lock:
            if not current():
                raise Refusal(500, "deleted during the upload")
            file.uploading, file.pools = False, ["pool-a"]
        if md5 and base64.b64decode(md5).hex() != file.checksums()["md5"]:
            raise Refusal(400, "checksum mismatch")
    except (OSError, Refusal):
        with d.lock:
            if current():
                file.local.unlink()
                del d.namespace.files[file.status.st_ino]
        raise
    request.reply(201, headers={"Digest": file.digest(kind)})
