"""Tokens, proxies and keys, against a real XRootD with TLS and a real S3."""

import os
import shutil
import subprocess
import time
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.rigs.cluster import ALICE, BOB, eventually, read_tree
from tests.rigs.pki import Pki
from tests.rigs.s3 import s3
from tests.rigs.web import web
from tests.rigs.xrootd import redirector, xrootd
from tests.sources.grid import cluster_with, deliver, lay, log_in, refusal, secret_file, staged

EVERYTHING = "storage.read:/ storage.create:/ storage.modify:/"
protocols = pytest.mark.parametrize("source", ["https", "roots"])


@pytest.fixture(scope="module")
def grid(site):
    top, pki, start = site.top, site.pki, site.start
    g = SimpleNamespace(top=top, pki=pki, data=top / "exported", s3=start(s3(top / "s3")))
    g.xrootd, g.public = start(xrootd(top / "xrootd", g.data, pki)), start(web(top / "web", pki))
    g.plain = start(xrootd(top / "plain", top / "plain-data", checksums=""))
    g.untrusted = start(xrootd(top / "untrusted", top / "untrusted-data", Pki(top / "other-pki")))
    g.redirectors = [start(redirector(top / f"redirector{n}", g.plain.address)) for n in range(2)]
    (token := top / "site-token").write_text(pki.token("site", EVERYTHING))
    shutil.chown(token, "slurm")
    token.chmod(0o600)
    g.urls = {
        "https": f"https://{g.xrootd.address}/data",
        "roots": f"roots://localhost:{g.xrootd.port}//data",
        "shared": f"https://{g.xrootd.address}/data/shared",
        "public": g.public.url,
        "s3": "s3://data",
        "untrusted": f"roots://{g.untrusted.address}//data",
        "plain": f"http://{g.plain.address}/data",
        "cluster": f"root://{g.redirectors[0].address}//data",
        "undeclared": f"root://{g.redirectors[1].address}//data",
    }
    more = {
        "shared": {"site_credential": {"token": str(token), "groups": [ALICE], "accounts": ["atlas"]}},
        "s3": {"server": g.s3.url},
        "cluster": {"redirects": [g.plain.address]},
    }
    g.cluster = start(
        cluster_with(top, pki, {name: {"url": url, **more.get(name, {})} for name, url in g.urls.items()})
    )
    return g


@pytest.fixture
def name(grid):
    """A directory on the server with TLS."""
    lay(grid.data / (name := os.urandom(4).hex()), {"file": b"content"})
    grid.xrootd.own()
    return name


@protocols
@pytest.mark.parametrize("kind", ["token", "proxy"])
def test_a_login_serves_for_reading_and_writing(grid, cluster, name, source, kind):
    url = f"{grid.urls[source]}/{name}"
    assert f"run `stager login {source}`" in refusal(cluster, url)

    said = log_in(
        cluster, url, **{kind: grid.pki.token("a", EVERYTHING) if kind == "token" else grid.pki.proxy("alice")}
    )

    assert "it expires in 60m, at " in said
    assert read_tree(staged(cluster, url)) == {"file": b"content"}
    assert deliver(cluster, {"new é": b"1"}, f"out results to={url}")[1].returncode == 0
    assert read_tree(grid.data / name) == {"file": b"content", "new é": b"1"}
    cluster.stager("logout", source)
    assert "without a credential" in refusal(cluster, url)


@protocols
def test_a_hit_takes_the_askers_own_right_to_read(grid, cluster, name, source):
    url = f"{grid.urls[source]}/{name}"
    grid.xrootd.let_bob_list()
    log_in(cluster, source, token=grid.pki.token("a"))
    path = staged(cluster, url)

    assert "without a credential" in refusal(cluster, url, BOB)
    log_in(cluster, source, BOB, token=grid.pki.token("b", "storage.read:/elsewhere"))
    assert "refuses the token" in refusal(cluster, url, BOB)
    log_in(cluster, source, BOB, proxy=grid.pki.proxy("bob"))
    assert f"{name}/file: source {source} refuses the proxy" in refusal(cluster, url, BOB)
    assert cluster.run("cat", path / "file", user=BOB, check=False).returncode
    log_in(cluster, source, BOB, token=grid.pki.token("b"))
    assert cluster.prefetch(url, user=BOB)["found"] == "hit"


def test_a_partial_hit_takes_it_too(grid, cluster, name):
    grid.xrootd.let_bob_list()
    log_in(cluster, "https", token=grid.pki.token("a"))
    staged(cluster, f"{grid.urls['https']}/{name}/file")
    log_in(cluster, "https", BOB, proxy=grid.pki.proxy("bob"))

    assert "/file: source https refuses" in refusal(cluster, f"{grid.urls['https']}/{name}", BOB)


def test_s3_keys_and_a_bucket_that_may_be_listed_but_not_read(grid, cluster):
    grid.s3.put("private/file", b"content")
    grid.s3.allow_anonymous("ListBucket")
    keys = dict(zip(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), grid.s3.keys, strict=True))

    cluster.run("stager", "login", "s3", **keys | {"AWS_SECRET_ACCESS_KEY": "wrong"})
    assert "refuses the keys" in refusal(cluster, "s3://data/private")
    cluster.run("stager", "login", "s3", **keys)
    assert read_tree(staged(cluster, "s3://data/private")) == {"file": b"content"}
    assert "private/file: source s3 refuses it" in refusal(cluster, "s3://data/private", BOB)
    grid.s3.allow_anonymous("ListBucket", "GetObject")
    assert cluster.prefetch("s3://data/private", user=BOB)["found"] == "hit"


@protocols
def test_a_token_is_found_by_convention_and_read_at_every_attempt(grid, cluster, name, source):
    token = secret_file(cluster, grid.pki.token("a", lifetime_s=-60))
    job = cluster.submit(
        f"#STAGER in {grid.urls[source]}/{name}/file\ncat $STAGER_DIR/file", BEARER_TOKEN_FILE=str(token)
    )

    error = cluster.reaches(job, "stage-in-failed")["error"]
    assert error["cause"] == "expired"
    assert f"the token in {token} expired" in error["message"]
    token.write_text(grid.pki.token("a") + "\r\n")
    eventually(lambda: not cluster.stager("retry", job, check=False).returncode)
    cluster.stager("wait", job)
    assert cluster.output(job) == "content"


def test_a_proxy_is_found_by_convention_unless_it_is_somebody_elses(grid, cluster, name):
    url, proxy = f"{grid.urls['https']}/{name}", secret_file(cluster, grid.pki.proxy("alice"))
    proxy.chmod(0o644)

    assert "without a credential" in refusal(cluster, url, BOB, X509_USER_PROXY=str(proxy))
    assert not cluster.run("stager", "prefetch", url, X509_USER_PROXY=str(proxy)).returncode


def test_a_token_that_expires_while_the_job_runs_loses_nothing(grid, cluster, name):
    log_in(cluster, "https", token=grid.pki.token("a", EVERYTHING, lifetime_s=8))
    line, until = f"out results to={grid.urls['https']}/{name}", time.time() + 8
    job, done = deliver(
        cluster, {"new": b"1"}, line, script=f"while [ $(date +%s) -le {until:.0f} ]; do sleep 0.2; done"
    )

    assert "expired: " in done.stderr
    assert "run `stager login https`" in done.stderr
    log_in(cluster, "https", token=grid.pki.token("a", EVERYTHING))
    cluster.stager("retry", job)
    assert read_tree(grid.data / name) == {"file": b"content", "new": b"1"}


def test_a_source_that_does_not_ask_sees_no_token(grid, cluster):
    lay(grid.public.root, {"file": b"content"})
    log_in(cluster, "https", token=grid.pki.token("a"))
    found = {"BEARER_TOKEN_FILE": str(secret_file(cluster, grid.pki.token("a")))}
    for_another = {
        "BEARER_TOKEN_FILE": str(secret_file(cluster, grid.pki.token("a", audience="https://other.example")))
    }

    grid.public.intercept = lambda request: request.method == "PROPFIND" and (403, {}, b"")
    cluster.run("stager", "prefetch", f"{grid.public.url}/file", **found)
    cluster.run("stager", "prefetch", f"{grid.public.url}/file", BEARER_TOKEN_FILE=str(secret_file(cluster, "a b")))
    grid.public.intercept = lambda _: (401, {}, b"")
    assert "without a credential" in refusal(cluster, f"{grid.public.url}/file", **for_another)

    assert {seen.headers["Authorization"] for seen in grid.public.log} == {None}


def test_the_sites_credential_is_for_those_whom_the_policy_names(grid, cluster):
    lay(grid.data / "shared", {"file": b"content"})

    assert read_tree(staged(cluster, grid.urls["shared"])) == {"file": b"content"}
    assert "without a credential" in refusal(cluster, grid.urls["shared"], BOB)
    # This Slurm does not enforce accounts, so anyone may claim one.
    job = cluster.submit(f"#STAGER in {grid.urls['shared']}\ntrue", "--account=atlas", user=BOB)
    assert cluster.reaches(job, "stage-in-failed")["error"]["cause"] == "denied"


@protocols
def test_no_secret_is_left_where_others_could_see_it(grid, cluster, name, source):
    token = grid.pki.token("a", EVERYTHING)
    signature, url = token.rpartition(".")[2].encode(), f"{grid.urls[source]}/{name}"
    cluster.run("stager", "login", source, BEARER_TOKEN=token)
    script = f"#STAGER in {url}\n#STAGER out r into={url}\ntouch $STAGER_DIR/r"
    jobs = [cluster.submit(script), cluster.submit(f"#STAGER in {url}/absent\ntrue")]
    processes = set()
    while cluster.status(jobs[0])["state"] != "done":
        processes.add(subprocess.check_output(["ps", "axeww"]))
    cluster.reaches(jobs[1], "stage-in-failed")

    holders = [path for path in cluster.sandbox.top.rglob("*") if path.is_file() and signature in path.read_bytes()]
    holders += [path for path in cluster.tier.rglob("*") if path.is_file() and signature in path.read_bytes()]
    assert [path.name for path in holders] == [f"{source}.token"]
    assert cluster.run("cat", holders[0], user=BOB, check=False).returncode
    with urllib.request.urlopen(cluster.environment()["STAGER_URL"] + "/metrics") as metrics:
        shown = [metrics.read(), cluster.run("scontrol", "show", "job").stdout.encode(), *processes]
    assert not [text for text in shown if signature in text or signature.hex().encode() in text]


@pytest.mark.parametrize(
    ("source", "kind", "content", "why"),
    [
        ("https", "token", "two words", "it must be one bearer token"),
        ("https", "proxy", "hunter2", "certificates and a private key"),
        ("https", "token", "eyJhunter2.abc", "cut short"),
        ("https", "keys", "[client]\nusername=a\npassword=hunter2", "takes no keys"),
        ("s3", "keys", "[client]\nusername=a\npassword=hunter2", "give it AWS's credentials file"),
        ("s3", "keys", "[default]\naws_secret_access_key=hunter2", "[default] lacks aws_access_key_id"),
        ("s3", "keys", "[work]\naws_secret_access_key=hunter2", "no section [default]"),
        ("s3", "keys", "hunter2", "AWS's credentials file"),
        ("data", "token", "hunter2", "use one of: https, roots"),
    ],
)
def test_login_refuses_what_is_no_credential_without_quoting_it(cluster, source, kind, content, why):
    done = cluster.stager("login", source, f"--{kind}", secret_file(cluster, content), check=False)

    assert done.returncode == 2
    assert why in done.stderr
    assert "hunter2" not in done.stderr


def test_login_does_not_quote_a_secret_that_is_given_in_place_of_its_file(cluster):
    said = cluster.stager("login", "https", "--token", "hunter2", check=False).stderr

    assert "--token takes a file" in said
    assert "hunter2" not in said


def test_s3_keys_as_people_save_them_and_directories_as_tools_mark_them(grid, cluster):
    grid.s3.allow_anonymous()
    grid.s3.put("marked/folder/", b"")
    grid.s3.put("marked/folder/file", b"1")
    name, secret = grid.s3.keys
    keys = f'\ufeff[default]\r AWS_ACCESS_KEY_ID = "{name}"\r\raws_secret_access_key: {secret} # mine\r'
    log_in(cluster, "s3", keys=keys)

    assert read_tree(staged(cluster, "s3://data/marked")) == {"folder/file": b"1"}


def test_login_refuses_what_has_expired(grid, cluster):
    done = cluster.stager("login", "roots", "--proxy", secret_file(cluster, grid.pki.proxy("alice", -60)), check=False)

    assert "expired" in done.stderr
    assert not list(Path(cluster.sandbox.top).glob("jobs/.logins/*/*"))


def test_xrootd_verifies_tls(grid, cluster):
    log_in(cluster, "untrusted", token=grid.pki.token("a"))

    assert "is not trusted" in refusal(cluster, grid.urls["untrusted"])


def test_xrootd_redirects_go_only_where_the_policy_allows(grid, cluster):
    lay(grid.plain.data / "set", {"sub/file": b"content"})
    grid.plain.own()

    assert f"redirects to {grid.plain.address}, which" in refusal(cluster, f"{grid.urls['undeclared']}/set")
    assert read_tree(staged(cluster, f"{grid.urls['cluster']}/set")) == {"sub/file": b"content"}
    assert deliver(cluster, {"d/new": b"1"}, f"out results to={grid.urls['cluster']}/set")[1].returncode == 0
    assert read_tree(staged(cluster, f"{grid.urls['plain']}/set")) == {"sub/file": b"content", "d/new": b"1"}


@pytest.mark.parametrize("source", ["plain", "cluster"])
def test_a_name_that_xrootd_would_take_for_another_is_refused(grid, cluster, source):
    lay(grid.plain.data / source, {"q": b"stays"})
    grid.plain.own()
    url = f"{grid.urls[source]}/{source}"

    assert "cannot handle the ?" in deliver(cluster, {"q?x": b"other"}, f"out results to={url}")[1].stderr
    assert read_tree(grid.plain.data / source) == {"q": b"stays"}
    assert "cannot handle the ?" in refusal(cluster, f"{url}/q%3Fx")
