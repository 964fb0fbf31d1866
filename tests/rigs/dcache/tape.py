"""Stage requests and their pins (StageResources, BulkService, StageActivity)."""

import re
import time
import uuid

from .server import Refusal, normal

LOCALITIES = {"ONLINE": "DISK", "NEARLINE": "TAPE", "ONLINE_AND_NEARLINE": "DISK_AND_TAPE", "NONE": "DISK"}


def now_ms():
    return int(time.time() * 1000)  # WLCG's specification has seconds; StageRequestInfo passes on milliseconds.


def lifetime_s(text):
    match = re.fullmatch(r"P(?:(\d+)D)?(?:T(?=\d)(?:(\d+)H)?(?:(\d+)M)?(?:(\d+)(?:\.\d+)?S)?)?", text)
    if not match or not any(match.groups()):
        raise Refusal(400, f"not a duration: {text}")
    return sum(int(count or 0) * unit for count, unit in zip(match.groups(), (86400, 3600, 60, 1), strict=True))


class Tape:
    def __init__(self, d):
        self.d = d
        self.requests = {}  # id: the answer to GET
        self.waiting = {}  # id: [(an item of "files", its lifetime)]
        self.owners = {}  # Pins outlive a deleted request.
        self.recalled = {}  # path: File

    def check_limits(self, user, count):
        if sum(self.owners[key] == user for key in self.waiting) >= self.d.max_open_requests:
            raise Refusal(429, "Too Many Requests")  # With no Retry-After.
        if count > 500:
            raise Refusal(413, "Request Entity Too Large")

    def stage(self, user, body):
        """Asks for no permission to read the data: StageActivity fetches only attributes."""
        if set(body) != {"files"} or not body["files"]:
            raise Refusal(400, "the body must have files, and nothing else")
        lifetimes = [lifetime_s(item.get("diskLifetime", "P2D")) for item in body["files"]]
        files = [{"path": normal(item["path"]), "state": "STARTED", "startedAt": now_ms()} for item in body["files"]]
        self.check_limits(user, len(files))
        key = str(uuid.uuid4())
        self.requests[key] = {"id": key, "createdAt": now_ms(), "startedAt": now_ms(), "files": files}
        self.owners[key], self.waiting[key] = user, list(zip(files, lifetimes, strict=True))
        self.d.stage_requests.append([item["path"] for item in files])
        self.advance()
        return key

    def advance(self):
        """Recalls end whenever somebody looks, so no test waits for a timer."""
        with self.d.lock:
            for key in list(self.waiting) if self.d.tape_running else ():
                for item, seconds in self.waiting[key]:
                    error = self.recall(key, item["path"], seconds)
                    item.update({"state": "FAILED", "error": error} if error else {"state": "COMPLETED"})
                    item["finishedAt"] = now_ms()
                self.finish(key)

    def recall(self, key, path, seconds):
        if not (file := self.d.namespace.find(path)):
            return f"no such file or directory: {path}"
        if not file.on_tape:  # StageActivity.checkStageable: being on disk already is no excuse.
            return "only a file that is kept on tape can be staged"
        if not file.pools and path in self.d.tape_fails:
            return "the tape could not be read"
        file.pools = file.pools or ["pool-a"]
        file.pins[key] = time.time() + seconds
        self.recalled[path] = file
        return None

    def finish(self, key):
        del self.waiting[key]
        self.requests[key]["completedAt"] = now_ms()

    def status(self, user, key):
        if key not in self.requests:
            raise Refusal(404, f"no request {key}")
        if self.owners[key] != user:
            raise Refusal(403, "Forbidden")
        return self.requests[key]

    def cancel(self, user, key, paths):
        """No paths means all. A file that has arrived keeps its pin (BulkRequestContainerJob.cancel)."""
        submitted = {item["path"] for item in self.status(user, key)["files"]}
        paths = set(map(normal, paths)) or submitted
        if not paths <= submitted:
            raise Refusal(400, "a path is not in the request")
        if key in self.waiting:
            for item, _ in self.waiting[key]:
                if item["path"] in paths:
                    item.update(state="CANCELLED", finishedAt=now_ms())
            self.waiting[key] = [pair for pair in self.waiting[key] if pair[0]["path"] not in paths]
            if not self.waiting[key]:
                self.finish(key)

    def delete(self, user, key):
        self.cancel(user, key, [])
        del self.requests[key]

    def release(self, user, key, paths):
        """ReleaseResources only queues the work, so it reports no failure; the first one cancels what is left."""
        self.check_limits(user, len(paths))
        for path in paths:
            if self.owners.get(key) != user or not (file := self.d.namespace.find(path)):
                break
            file.pins.pop(key, None)

    def pinned(self):
        with self.d.lock:
            self.advance()
            present = {path: file for path, file in self.recalled.items() if self.d.namespace.find(path) is file}
            return {path for path, file in present.items() if max(file.pins.values(), default=0) > time.time()}

    def archive_info(self, paths):
        """ArchiveInfoResources drops paths beyond 10,000 in silence. Its answer comes from a hash map, in any order."""
        answers = []
        for path in reversed(dict.fromkeys(paths[:10_000])):
            if not (file := self.d.namespace.find(path)):
                answers.append({"path": path, "error": f"no such file or directory: {path}"})
            else:
                locality = "NONE" if file.is_dir else LOCALITIES.get(file.locality, file.locality)
                answers.append({"path": path, "locality": locality})
        return answers
