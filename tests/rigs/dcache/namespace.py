"""A local directory, with what dCache would know about each file in it."""

import base64
import hashlib
import os
import posixpath
import stat
import time
import uuid
import zlib
from pathlib import Path

from .server import Refusal, normal

# Want-Digest's names, strongest first, and ChecksumType's.
KINDS = {"sha-512": "SHA512", "sha-256": "SHA256", "md5": "MD5_TYPE", "adler32": "ADLER32"}


def stamp(status):
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def wanted(headers, available):
    """The one kind that answers Want-Digest, if any. Quality values are not modelled."""
    asked = {item.partition(";")[0].strip().lower() for item in headers.get("Want-Digest", "").split(",")}
    return next((kind for kind in KINDS if kind in asked and kind in available), None)


class File:
    """A file or a directory. dCache's files never change: whatever touches one on disk makes it a new File."""

    def __init__(self, local, status):
        self.local, self.status, self.is_dir = local, status, stat.S_ISDIR(status.st_mode)
        self.pnfsid = "0000" + uuid.uuid4().hex.upper()
        self.pools = [] if self.is_dir else ["pool-a"]
        self.on_tape = self.lost = self.uploading = False
        self.pins = {}  # request id: when it expires
        self.sums = {"adler32": None}  # Worked out when first asked for.

    @property
    def size(self):
        return None if self.uploading else self.status.st_size

    @property
    def mtime_ms(self):
        return self.status.st_mtime_ns // 10**6

    @property
    def locality(self):
        if self.is_dir or self.uploading:
            return "NONE"
        if self.pools:
            return "ONLINE_AND_NEARLINE" if self.on_tape else "ONLINE"
        return "NEARLINE" if self.on_tape else "LOST" if self.lost else "UNAVAILABLE"

    def checksums(self):
        """The stored kinds, in hexadecimal."""
        if self.is_dir or self.uploading:
            return {}
        for kind in [kind for kind, value in self.sums.items() if not value]:
            with open(self.local, "rb") as stream:
                if kind == "adler32":
                    value = 1
                    while block := stream.read(1 << 20):
                        value = zlib.adler32(block, value)
                    self.sums[kind] = f"{value:08x}"
                else:
                    self.sums[kind] = hashlib.file_digest(stream, kind.replace("-", "")).hexdigest()
        return self.sums

    def digest(self, kind):
        if not (value := kind and self.checksums().get(kind)):
            return None
        return f"{kind}={value if kind == 'adler32' else base64.b64encode(bytes.fromhex(value)).decode()}"


class Namespace:
    def __init__(self, root, lock):
        self.root, self.lock = Path(root), lock
        self.files = {}  # By inode, so that a rename keeps the pnfsid.
        self.readers = {}

    def local(self, path):
        return self.root / normal(path)[1:]

    def find(self, path):
        local = self.local(path)
        with self.lock:
            try:
                status = os.stat(local)
            except (OSError, ValueError):
                return None
            file = self.files.get(status.st_ino)
            same_type = file and file.is_dir == stat.S_ISDIR(status.st_mode)
            if not (same_type and (file.is_dir or file.uploading or stamp(file.status) == stamp(status))):
                file = self.files[status.st_ino] = File(local, status)
                # Time stamps move in ticks. Let this one pass, or a rewrite within it would go unseen.
                if not file.is_dir and abs(time.time() - status.st_ctime) < 0.01:
                    time.sleep(0.01)
            file.local, file.status = local, status
            return file

    def get(self, path):
        if not (file := self.find(path)):
            raise Refusal(404, f"no such file or directory: {path}")
        return file

    def children(self, path):
        # By inode: dCache promises no order, so a client must not get away with assuming one.
        entries = sorted(os.scandir(self.local(path)), key=os.DirEntry.inode)
        paths = (posixpath.join(path, entry.name) for entry in entries)
        return [(child, file) for child in paths if (file := self.find(child))]

    def may_read(self, user, path):
        """Attributes need no permission (PosixPermissionHandler); only data and listings ask this."""
        return user in self.readers.get(path, {user})

    def create(self, path):
        """Transfer.createNameSpaceEntry: the old file is gone, and the new name visible, before a byte is sent."""
        local = self.local(path)
        local.unlink(missing_ok=True)
        local.touch()
        status = local.stat()
        file = self.files[status.st_ino] = File(local, status)
        file.uploading, file.pools = True, []
        return file

    def rename(self, source, destination):
        file = self.get(source)
        file.local = file.local.rename(self.local(destination))
        file.status = file.local.stat()
