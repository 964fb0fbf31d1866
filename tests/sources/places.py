"""One directory in each kind of source, with a way to fill it and look at it that does not go through Stager."""

import os
import subprocess
from dataclasses import dataclass, field
from urllib.parse import quote

from tests.rigs.cluster import give, read_tree
from tests.sources.grid import lay

AWKWARD = [
    "a b",
    " lead",
    "trail ",
    "p%20q",
    "100%",
    "h#1",
    "a&b<c>\"'",
    "plus+;=:@",
    "žluť é",
    "back\\slash",
    "-rf",
    "~",
]
QUESTION, NEWLINE, NOT_UTF8 = "q?x", "new\nline", os.fsdecode(b"bad\xff")


@dataclass
class Directory:
    """Served from a local directory."""

    url: str
    local: object
    owner: str = ""
    wire: object = None
    names: list = field(default_factory=lambda: [*AWKWARD, QUESTION, NEWLINE, NOT_UTF8])
    nests = changes = True

    def __post_init__(self):
        self.put({})

    def put(self, files, age_s=3600):
        lay(self.local, files, age_s)
        if self.owner:
            # Only what is new: a chown would give the other files a new version.
            subprocess.run(["chown", "-R", "--from=root", f"{self.owner}:", self.local], check=True)

    def contents(self):
        """Temporary files included."""
        return read_tree(self.local)

    def unfinished(self, _):
        return [name for name in self.contents() if ".stager" in name]

    def of(self, name):
        return f"{self.url}/{quote(os.fsencode(name)) if '://' in self.url else name}"


class Prefix(Directory):
    def __init__(self, server, prefix, wire):
        self.server, self.prefix, self.url, self.wire = server, prefix, f"s3://data/{prefix}", wire
        self.names = [*AWKWARD, QUESTION, NEWLINE]

    def put(self, files, age_s=None):
        for name, content in files.items():
            self.server.put(f"{self.prefix}/{name}", content)

    def contents(self):
        return {key.partition("/")[2]: self.server.get(key) for key in self.server.keys_in(self.prefix + "/")}

    def unfinished(self, names):
        return [upload for name in names for upload in self.server.uploads(f"{self.prefix}/{name}")]


class Dataset(Directory):
    """A file's name is its scope's, so each of these datasets has a scope of its own."""

    nests = changes = False

    def __init__(self, server, scope, local, wire):
        self.server, self.scope, self.url, self.local, self.wire = server, scope, f"rucio://{scope}/set", local, wire
        self.names = ["a.b-c_d", "UPPER"]
        server.client.add_scope("alice", scope)

    def put(self, files, age_s=None):
        self.server.register(self.scope, files, {"NEAR_SCRATCHDISK": self.local}, "set")
        give(self.local, "xrootd")

    def contents(self):
        names = [file["name"] for file in self.server.client.list_files(self.scope, "set")]
        return {name: (self.local / self.server.path_of(self.scope, name)).read_bytes() for name in names}

    def unfinished(self, _):
        return list(self.local.rglob(".stager*"))

    def of(self, name):
        return f"rucio://{self.scope}/{name}"
