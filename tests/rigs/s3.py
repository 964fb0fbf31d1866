"""A real MinIO server with one bucket, "data"."""

import hashlib
import json
import os
import socket
import subprocess
from contextlib import closing, contextmanager, suppress
from urllib.parse import quote, unquote_plus, urlencode
from xml.etree import ElementTree

import pycurl

from tests.rigs.cluster import eventually

KEYS = ("test-access", "test-secret")


@contextmanager
def s3(directory):
    directory.mkdir(parents=True, exist_ok=True)
    program = os.environ.get("STAGER_TEST_S3") or "/opt/stager-tools/s3/bin/minio"
    settings = {"MINIO_ROOT_USER": KEYS[0], "MINIO_ROOT_PASSWORD": KEYS[1], "HOME": str(directory)}
    settings |= dict.fromkeys(("MINIO_UPDATE", "MINIO_CALLHOME_ENABLE", "MINIO_BROWSER", "MINIO_API_ODIRECT"), "off")
    settings["MINIO_CI_CD"] = "on"  # Otherwise it sets aside a gigabyte or more of buffers.
    log = directory / "minio.log"
    with socket.socket() as reservation, log.open("w") as output, closing(pycurl.Curl()) as curl:
        # MinIO cannot be handed a socket. One that is bound but not listening keeps the port for it.
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        server = Server(reservation.getsockname()[1], log, curl)
        command = [program, "server", "--address", f"127.0.0.1:{server.port}", directory / "objects"]
        process = subprocess.Popen(command, env=settings, stdin=subprocess.DEVNULL, stdout=output, stderr=output)

        def made_bucket():
            assert process.poll() is None, log.read_text()
            with suppress(pycurl.error, RefusedError):
                server.request("PUT")
                return True
            return False

        try:
            eventually(made_bucket)
            yield server
        finally:
            process.kill()
            process.wait()


class RefusedError(Exception):
    pass


class Server:
    """Its methods share one connection, so call them from one thread."""

    keys = KEYS

    def __init__(self, port, log, curl):
        self.port, self.url, self.log, self._curl = port, f"http://127.0.0.1:{port}", log, curl

    def request(self, method, key="", body=b"", **query):
        curl, digest = self._curl, hashlib.sha256(body).hexdigest()
        curl.reset()
        curl.setopt(pycurl.URL, f"{self.url}/data/{quote(key)}?{urlencode(query, quote_via=quote)}")
        curl.setopt(pycurl.PROXY, "")
        curl.setopt(pycurl.TIMEOUT, 120)
        curl.setopt(pycurl.AWS_SIGV4, "aws:amz:us-east-1:s3")
        curl.setopt(pycurl.USERPWD, ":".join(self.keys))
        curl.setopt(pycurl.CUSTOMREQUEST, method)
        curl.setopt(pycurl.HTTPHEADER, [f"x-amz-content-sha256: {digest}", "Content-Type:", "Expect:"])
        if method in ("PUT", "POST"):
            curl.setopt(pycurl.POSTFIELDS, body)
        reply = curl.perform_rb()
        if curl.getinfo(pycurl.RESPONSE_CODE) >= 300:
            raise RefusedError(f"{method} {key}: {reply.decode()}")
        return reply

    def put(self, key, content, part_sizes=None):
        """S3 refuses parts below 5 MiB, except the last. What `part_sizes` leaves over becomes one more part."""
        if not part_sizes:
            self.request("PUT", key, content)
            return
        (upload,) = _texts(self.request("POST", key, uploads=""), "UploadId")
        rest = len(content) - sum(part_sizes)
        parts, start = "", 0
        for number, size in enumerate([*part_sizes, rest] if rest > 0 else part_sizes, 1):
            part, start = content[start : start + size], start + size
            self.request("PUT", key, part, partNumber=number, uploadId=upload)
            parts += f"<Part><PartNumber>{number}</PartNumber><ETag>{hashlib.md5(part).hexdigest()}</ETag></Part>"
        self.request(
            "POST", key, f"<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>".encode(), uploadId=upload
        )

    def get(self, key):
        return self.request("GET", key)

    def keys_in(self, prefix):
        keys, query = [], {"list-type": 2, "encoding-type": "url", "prefix": prefix}
        while True:
            page = self.request("GET", **query)
            keys += map(unquote_plus, _texts(page, "Key"))
            if not (tokens := _texts(page, "NextContinuationToken")):
                return keys
            query["continuation-token"] = tokens[0]

    def uploads(self, key):
        """Unfinished multipart uploads. MinIO finds them by a whole key, not by a prefix."""
        return _texts(self.request("GET", uploads="", prefix=key), "UploadId")

    def allow_anonymous(self, *actions):
        """Replaces the bucket's policy. Actions are named like "ListBucket" and "GetObject"."""
        if not actions:
            self.request("DELETE", policy="")
            return
        statement = {"Effect": "Allow", "Principal": "*", "Action": [f"s3:{action}" for action in actions]}
        statement["Resource"] = ["arn:aws:s3:::data", "arn:aws:s3:::data/*"]
        self.request("PUT", body=json.dumps({"Version": "2012-10-17", "Statement": [statement]}).encode(), policy="")


def _texts(document, tag):
    return [element.text for element in ElementTree.fromstring(document).iterfind(f".//{{*}}{tag}")]
