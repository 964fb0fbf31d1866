"""The REST frontend: the namespace, pool groups, event subscriptions and the routes of the Tape REST API."""

import json
import posixpath
import uuid
from http import HTTPStatus

from .namespace import KINDS
from .server import Refusal, normal

JSON = {"Content-Type": "application/json"}
QOS = {"ONLINE": "disk", "NEARLINE": "tape", "ONLINE_AND_NEARLINE": "tape", "NONE": "disk"}


def answer(d, request):
    if request.name == "/.well-known/wlcg-tape-rest-api":  # WellKnownHandler comes before the login.
        endpoint = {"uri": f"{d.frontend}/api/v1/tape", "version": "v1", "metadata": {}}
        site = {"sitename": "stand-in", "description": "A stand-in for dCache", "endpoints": [endpoint]}
        request.reply(200, json.dumps(site).encode(), JSON)
        return
    user = d.limiter.admit(request)
    body = b"".join(request.body)
    try:
        if body and request.headers.get_content_type() != "application/json":
            raise Refusal(415, "Unsupported Media Type")
        try:
            with d.lock:
                d.tape.advance()
                status, result, location = route(d, request, user, json.loads(body or "{}"))
                text = "" if result is None else json.dumps(result)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise Refusal(400, f"malformed request: {error!r}") from None
    except Refusal as refusal:  # ErrorResponseProvider gives the status as a string.
        status, location = refusal.status, None
        text = json.dumps({"status": str(status), "title": HTTPStatus(status).phrase, "detail": refusal.reason})
    request.reply(status, text.encode(), {**JSON, "Location": location})


def route(d, request, user, body):
    here = d.frontend + request.name
    match request.command, *request.name.removeprefix("/api/v1/").split("/"):
        case "GET", "namespace", *parts:
            return 200, look_up(d, user, "/" + "/".join(parts), request.query), None
        case "GET", "poolgroups", name, "space":
            return 200, space(d, name), None
        case "POST", "tape", "stage":
            key = d.tape.stage(user, body)
            return 201, {"requestId": key}, f"{here}/{key}"
        case "GET", "tape", "stage", key:
            return 200, d.tape.status(user, key), None
        case "DELETE", "tape", "stage", key:
            return 200, d.tape.delete(user, key), None
        case "POST", "tape", "stage", key, "cancel":
            return 200, d.tape.cancel(user, key, body["paths"]), None
        case "POST", "tape", "release", key:
            return 200, d.tape.release(user, key, body["paths"]), None
        case "POST", "tape", "archiveinfo":
            return 200, d.tape.archive_info(body["paths"]), None
        case "POST", "events", "channels":
            key = uuid.uuid4().hex
            d.channels[key] = user
            return 201, None, f"{here}/{key}"
        case "DELETE", "events", "channels", key if d.channels.get(key) == user:
            del d.channels[key]
            return 204, None, None
        case "POST", "events", "channels", key, "subscriptions", "inotify" if d.channels.get(key) == user:
            # Inotify.lookup asks for the right to read the data, yet recalls nothing. No events are sent here.
            if not (file := d.namespace.find(body["path"])):
                raise Refusal(400, "Not found: " + body["path"])
            if not d.namespace.may_read(user, normal(body["path"])):
                raise Refusal(400, "Permission denied: " + body["path"])
            return 201, None, f"{here}/{file.pnfsid}"
    raise Refusal(404, "Not Found")


def look_up(d, user, path, query):
    flags = {name for name, value in query.items() if value.lower() == "true"}
    file = d.namespace.get(path)
    result = attributes(file, flags)
    if file.is_dir and "children" in flags:
        offset, limit = int(query.get("offset", 0)), int(query.get("limit", 2**31 - 1))
        if min(offset, limit) < 0:
            raise Refusal(400, "negative limit or offset")
        if not d.namespace.may_read(user, path):
            raise Refusal(403, "Forbidden")
        page = d.namespace.children(path)[offset : offset + limit]
        # FileResources names the children, but not the file that was asked for.
        result["children"] = [{"fileName": posixpath.basename(name), **attributes(one, flags)} for name, one in page]
    return result


def attributes(file, flags):
    result = {
        "pnfsId": file.pnfsid,
        "fileType": "DIR" if file.is_dir else "REGULAR",
        "fileMimeType": "application/vnd.dcache.folder" if file.is_dir else "application/octet-stream",
        "size": file.size,
        "mtime": file.mtime_ms,
        "creationTime": file.mtime_ms,
        "nlink": file.status.st_nlink,
        "mode": file.status.st_mode & 0o7777,
    }
    if "locality" in flags and not file.is_dir:
        result["fileLocality"] = file.locality
    if "locations" in flags:
        result["locations"] = file.pools
    if "qos" in flags:  # A recalled file is still "tape" (QoSTransitionEngine). targetQos appears only in a transition.
        result["currentQos"] = QOS.get(file.locality, "unavailable")
    if "checksum" in flags:
        result["checksums"] = [{"type": KINDS[kind], "value": value} for kind, value in file.checksums().items()]
    return {name: value for name, value in result.items() if value is not None}


def space(d, name):
    if name not in d.pool_groups:
        raise Refusal(400, f"no pool group {name}")  # Not 404: ErrorResponseProvider on NoSuchElementException.
    total, free = d.pool_groups[name]
    return {"groupSpaceData": {"total": total, "free": free, "precious": 0, "removable": 0}, "costDataForPools": {}}
