"""Web servers as they are: without ranges, lengths, validators or WebDAV, busy, or pointing elsewhere."""

import hashlib
import os
import time
import zlib
from base64 import b64encode
from email.utils import formatdate
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.rigs.cluster import BOB, eventually, read_tree
from tests.rigs.pki import Pki
from tests.rigs.web import web
from tests.sources.grid import MB, cluster_with, deliver, lay, log_in, noise, refusal, staged


@pytest.fixture(scope="module")
def grid(site):
    top, start = site.top, site.start
    g = SimpleNamespace(
        web=start(web(top / "web", site.pki)),
        mirror=start(web(top / "web")),
        stranger=start(web(top / "web", site.pki)),
        untrusted=start(web(top / "web", Pki(top / "other-pki"))),
    )
    sources = {
        "web": {"url": f"{g.web.url}/pub", "redirects": [g.mirror.address]},
        "archive": {"url": f"{g.web.url}/pub/archive", "access": "read"},
        "members": {"url": f"{g.web.url}/pub/club/members", "credential": "login"},
        "untrusted": {"url": g.untrusted.url},
    }
    g.cluster = start(cluster_with(top, site.pki, sources))
    return g


@pytest.fixture
def server(grid, cluster):
    """With `url_of` and `local` for a directory of the test's own."""
    for one in (grid.web, grid.mirror, grid.stranger):
        one.reset()
    grid.web.path = f"/pub/{os.urandom(4).hex()}"
    grid.web.here, grid.web.local = grid.web.url + grid.web.path, lay(grid.web.root / grid.web.path[1:], {})
    return grid.web


def test_a_large_file_comes_in_ranges_or_whole_if_the_server_ignores_them(cluster, server):
    lay(server.local, {"a": (content := noise(40 * MB)), "b": content})

    assert staged(cluster, f"{server.here}/a").read_bytes() == content
    assert len(server.gets()) == 4
    server.reset()
    server.ranges = False
    assert staged(cluster, f"{server.here}/b").read_bytes() == content
    assert len(server.gets()) == 1


@pytest.mark.parametrize("webdav", [True, False])
def test_a_file_without_a_length_is_fetched_once_and_known_by_its_content(cluster, server, webdav):
    server.lengths, server.validators, server.webdav = False, False, webdav
    lay(server.local, {"file": noise(3 * MB)})
    url = server.here if webdav else f"{server.here}/file"

    first = cluster.prefetch(url)
    assert len(server.gets()) == 1
    assert Path(first["path"], "file" * webdav).read_bytes() == noise(3 * MB)
    assert cluster.prefetch(url)["found"] == "hit"
    lay(server.local, {"file": b"other"})
    assert Path(staged(cluster, url), "file" * webdav).read_bytes() == b"other"


def test_a_file_without_a_validator_is_never_reused(cluster, server):
    server.validators, server.webdav, server.digest = False, False, lambda _: {}
    for content in (b"one", b"two"):
        lay(server.local, {"file": content})
        report = cluster.prefetch(f"{server.here}/file")

        assert (report["found"], Path(report["path"]).read_bytes()) == ("miss", content)


def test_a_plain_server_gives_files_but_no_directories(cluster, server):
    server.webdav = False
    lay(server.local, {"file": b"content"})

    assert staged(cluster, f"{server.here}/file").read_bytes() == b"content"
    assert cluster.prefetch(f"{server.here}/file", user=BOB)["found"] == "hit"
    assert [seen.headers["Range"] for seen in server.gets()] == [None, "bytes=0-0"]
    assert "is a directory on a server without WebDAV" in refusal(cluster, server.here)


@pytest.mark.parametrize(
    "spell",
    [
        lambda data: {"Digest": f"ADLER32={zlib.adler32(data):x}"},
        lambda data: {"Content-MD5": b64encode(hashlib.md5(data).digest()).decode()},
        lambda data: {"Repr-Digest": f"sha-256=:{b64encode(hashlib.sha256(data).digest()).decode()}:"},
    ],
)
def test_checksums_are_compared(cluster, server, spell):
    lay(server.local, {"good": b"a", "bad": b"b"})
    server.digest = lambda _: spell(b"a")

    assert staged(cluster, f"{server.here}/good").read_bytes() == b"a"
    assert refusal(cluster, f"{server.here}/bad").startswith("stager: damaged: ")


@pytest.mark.parametrize("body", [b"", b"cont"])
@pytest.mark.parametrize("honest", [True, False])
def test_a_short_body_with_the_right_checksum_is_an_error(cluster, server, body, honest):
    lay(server.local, {"file": b"content"})
    headers = server.digest(b"content") | ({} if honest else {"Content-Length": 7, "Connection": "close"})
    server.intercept = lambda request: request.method == "GET" and (200, headers, body)

    assert "/file" in refusal(cluster, server.here)


def test_a_file_that_changes_under_a_server_without_checksums_is_fetched_again(cluster, server):
    lay(server.local, {"file": b"old"}, age_s=7200)
    server.digest = lambda _: {}

    def torn(request):
        if request.method == "GET" and len(server.gets()) == 1:
            lay(server.local, {"file": b"new"})
            return 200, {}, b"olw"
        return None

    server.intercept = torn

    assert read_tree(staged(cluster, server.here)) == {"file": b"new"}


@pytest.mark.parametrize(("status", "wait_s", "as_date"), [(429, 1, False), (503, 2, True), (429, 5, False)])
def test_a_busy_server_is_left_alone_for_as_long_as_it_asks(cluster, server, status, wait_s, as_date):
    """A mover waits for less than the source's time-out, and the service for more."""
    lay(server.local, {"file": b"content"})
    times = []

    def busy(request):
        times.extend([time.time()] * (request.method == "GET"))
        after = formatdate(time.time() + wait_s + 1, usegmt=True) if as_date else wait_s
        return request.method == "GET" and len(times) == 1 and (status, {"Retry-After": after}, b"")

    server.intercept = busy

    assert read_tree(staged(cluster, server.here)) == {"file": b"content"}
    assert len(times) == 2
    assert times[1] - times[0] >= wait_s


def test_a_job_waits_for_a_server_that_is_out_of_service(cluster, server):
    lay(server.local, {"file": b"content"})
    server.intercept = lambda _: (503, {}, b"")
    job = cluster.submit(f"#STAGER in {server.here}/file\ncat $STAGER_DIR/file")

    eventually(lambda: "out of service" in (cluster.status(job)["activity"] or ""))
    server.reset()
    cluster.stager("wait", job)
    assert cluster.output(job) == "content"


def test_a_retry_fetches_only_the_file_that_failed(cluster, server):
    lay(server.local, files := {f"f{number}": noise(1000, number) for number in range(20)})
    server.intercept = lambda request: request.path.endswith("/f7") and (500, {}, b"")
    assert "/f7: the server answers 500" in refusal(cluster, server.here)
    server.reset()

    assert read_tree(staged(cluster, server.here)) == files
    assert [seen.path for seen in server.gets() if "Range" not in seen.headers] == [f"{server.path}/f7"]


@pytest.mark.parametrize("webdav", [True, False])
@pytest.mark.parametrize("answer", [(403, {}, b""), (200, {}, b"<html>Please log in</html>")])
def test_a_cached_file_is_not_for_whoever_may_only_look_at_it(cluster, server, webdav, answer):
    lay(server.local, {"file": b"content"})
    server.webdav = webdav
    staged(cluster, f"{server.here}/file")
    server.intercept = lambda request: request.method == "GET" and answer

    assert "/file" in refusal(cluster, f"{server.here}/file", BOB)


def test_a_login_form_is_not_taken_for_the_file(cluster, server):
    def gate(request):
        form = 200, {"Content-Type": "text/html"}, b"<html>Please log in</html>"
        return form if request.path == "/pub/login" else (302, {"Location": "/pub/login"}, b"")

    server.intercept = gate

    assert "such as a login form" in refusal(cluster, f"{server.here}/file")


def test_an_inner_source_with_other_credentials_is_not_read_through_the_outer(cluster, server):
    lay(server.root / "pub/club", {"members/file": b"1"})
    assert "a source with rules of its own" in refusal(cluster, f"{server.url}/pub/club")

    lay(server.local, {"file": b"1"})
    server.intercept = lambda request: request.method == "GET" and (302, {"Location": "/pub/club/members/file"}, b"")
    assert "a source with rules of its own" in refusal(cluster, server.here)


def test_a_probe_that_fails_leaves_no_file(cluster, server):
    server.intercept = lambda request: request.method == "HEAD" and ".stager" in request.path and (403, {}, b"")

    cluster.reaches(cluster.submit(f"#STAGER out r into={server.here}\ntrue"), "stage-in-failed")

    assert [seen for seen in server.log if seen.method == "PUT"]
    assert not list(server.local.iterdir())


def test_an_unknown_ca_is_refused(grid, cluster):
    assert "is not trusted" in refusal(cluster, f"{grid.untrusted.url}/pub")
    assert not grid.untrusted.log


def test_redirects_go_only_where_the_policy_allows_and_no_token_goes_in_the_clear(grid, cluster, server):
    lay(server.local, {"file": b"content"})
    lay(server.root / "private", {"file": b"secret!"})
    log_in(cluster, "web", token="opaque-token")
    outside = {
        f"{grid.stranger.url}{server.path}/file?key=signature": "which the policy does not allow",
        "/private/file": "a path outside it",
        "/pub/%2e%2e/private/file": "no https URL",
        f"http://{grid.mirror.address}@{grid.stranger.address}/private/file": "no https URL",
        f"file://{server.root}/private/file": "no https URL",
    }
    for location, why in outside.items():
        server.intercept = lambda request, to=location: request.method == "GET" and (302, {"Location": to}, b"")
        message = refusal(cluster, server.here)

        assert why in message
        assert "signature" not in message
    assert not grid.stranger.log
    assert not [seen for seen in server.log if "private" in seen.path]

    to_mirror = {"Location": f"{grid.mirror.url}{server.path}/file"}
    server.intercept = lambda request: request.method == "GET" and (307, to_mirror, b"")
    assert read_tree(staged(cluster, server.here)) == {"file": b"content"}
    assert [seen.headers["Authorization"] for seen in grid.mirror.log] == [None]
    assert {seen.headers["Authorization"] for seen in server.log} == {"Bearer opaque-token"}


@pytest.mark.parametrize("name", ["..", "%2e%2e", "a%2fb", "x%00", "../sibling"])
def test_a_listing_cannot_name_a_place_outside_its_tree(cluster, server, name):
    found = "<propstat><prop>{}</prop><status>HTTP/1.1 200 OK</status></propstat>"
    own = (
        f"<response><href>{server.path}/</href>{found.format('<resourcetype><collection/></resourcetype>')}</response>"
    )
    child = f"<response><href>{server.path}/{name}</href>{found.format('<getcontentlength>0</getcontentlength>')}"
    listing = f'<multistatus xmlns="DAV:">{own}{child}</response></multistatus>'.encode()
    server.intercept = lambda request: request.headers["Depth"] == "1" and (207, {}, listing)

    assert server.here in refusal(cluster, server.here)
    assert not server.gets()


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("in {web}/private", "outside the places that jobs may read from"),
        ("in {web}/pub/../private", "cannot be the name of a file"),
        ("in {web}/pubs", "outside the places"),
        ("in {stranger}/pub", "outside the places"),
        ("out r into={web}/pub/archive", "outside the places that jobs may write to"),
        ("in {web}/pub/f?authz=hunter2", "no query"),
        ("in https://me:hunter2@{address}/pub", "no user or password"),
        ("in {web}/pub/$BEARER_TOKEN", "is a secret"),
    ],
)
def test_urls_are_refused_at_submission(grid, cluster, line, why):
    text = line.format(web=grid.web.url, stranger=grid.stranger.url, address=grid.web.address)

    done = cluster.sbatch(f"#STAGER {text}\ntrue", check=False, BEARER_TOKEN="hunter2")

    assert done.returncode
    assert why in done.stderr
    assert "hunter2" not in done.stderr


def test_a_destination_that_cannot_be_written_holds_the_job_and_one_that_can_is_left_as_it_was(cluster, server):
    server.intercept = lambda request: request.method in ("PUT", "MKCOL") and (403, {}, b"")
    job = cluster.submit(f"#STAGER out r into={server.here}/new/deep optional\ntrue")

    assert "cannot write in" in cluster.reaches(job, "stage-in-failed")["error"]["message"]
    server.reset()
    eventually(lambda: not cluster.stager("retry", job, check=False).returncode)
    cluster.stager("wait", job)
    assert not list(server.local.iterdir())


def test_an_upload_that_fails_is_the_only_one_to_be_made_again(cluster, server):
    files = {f"f{number}": b"%d" % number for number in range(30)}

    def puts():
        return [seen for seen in server.log if seen.method == "PUT" and seen.headers["Content-Length"] != "0"]

    server.intercept = lambda request: puts()[:1] == [request] and (500, {}, b"")

    assert deliver(cluster, files, f"out results to={server.here}")[1].returncode == 0
    assert read_tree(server.local) == files
    assert len(puts()) == len(files) + 1


def test_a_file_never_replaces_a_directory(cluster, server):
    lay(server.local, {"early/kept": b"1"})

    def a_directory_appears(request):
        if request.method == "MOVE":
            lay(server.local, {"late/kept": b"2"})

    server.intercept = a_directory_appears
    for name in ("early", "late"):
        _, done = deliver(cluster, {name: b"file"}, f"out results to={server.here}")

        assert f"{name} is a directory" in done.stderr
    assert read_tree(server.local) == {"early/kept": b"1", "late/kept": b"2"}


def test_a_tree_cannot_be_written_into_an_inner_source(grid, cluster, server):
    _, done = deliver(cluster, {"archive/file": b"1"}, f"out results to={server.url}/pub")

    assert "lies in another source" in done.stderr
    assert not (server.root / "pub/archive").exists()


def test_a_link_that_cannot_be_copied_keeps_the_directory_and_a_rescue_may_go_to_a_url(cluster, server):
    job, done = deliver(cluster, {"file": b"1"}, f"out results to={server.here}", script="ln -s .. results/loop")

    assert "dangles or loops" in done.stderr
    Path(cluster.status(job)["directory"], "results/loop").unlink()
    cluster.stager("rescue", job, f"{server.here}/saved")
    assert read_tree(server.local) == {"saved/results/file": b"1"}
