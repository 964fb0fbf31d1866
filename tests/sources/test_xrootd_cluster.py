"""A real XRootD cluster, whose servers each hold a part of a directory, and a server with HTTP on a port apart."""

from types import SimpleNamespace

import pytest

from tests.rigs.cluster import give, read_tree
from tests.rigs.network import private_network
from tests.rigs.xrootd import managed, xrootd
from tests.sources.grid import MB, cluster_with, deliver, lay, noise, staged

schemes = pytest.mark.parametrize("scheme", ["root", "http"])


@pytest.fixture(scope="module")
def grid(site):
    site.start(private_network())
    manager, *servers = site.start(managed(site.top / "xrootd", 2))
    urls = {scheme: f"{scheme}://localhost:{manager.port}/data" for scheme in ("root", "http")}
    site.start(xrootd(site.top / "apart", site.top / "apart-data", extra="xrd.protocol http:8080 libXrdHttp.so"))
    urls["apart"] = "http://localhost:8080/data"
    sources = {scheme: {"url": url, "redirects": ["*"], "timeout": "20s"} for scheme, url in urls.items()}
    return SimpleNamespace(
        top=site.top, urls=urls, servers=servers, cluster=site.start(cluster_with(site.top, site.pki, sources))
    )


def spread(grid, directory, parts):
    for server, files in zip(grid.servers, parts, strict=True):
        lay(server.data / directory, files)
        server.own()


@schemes
def test_a_tree_is_all_servers_parts(grid, cluster, scheme):
    one, two = {"a": b"1", "both/c": b"3", "only-here/e": b"5"}, {"b": b"2", "both/d": b"4"}
    spread(grid, f"in-{scheme}", [one, two])

    assert read_tree(staged(cluster, f"{grid.urls[scheme]}/in-{scheme}")) == one | two


@schemes
def test_a_replaced_file_is_gone_from_every_server(grid, cluster, scheme):
    spread(grid, f"out-{scheme}", [{f"f{number}": b"old" for number in range(6)}, {"other": b"stays"}])
    files = {f"f{number}": b"new" for number in range(6)} | {"new/deep": b"1"}

    _, done = deliver(cluster, files, f"out results to={grid.urls[scheme]}/out-{scheme}")

    assert done.returncode == 0, done.stderr
    found = [item for server in grid.servers for item in read_tree(server.data / f"out-{scheme}").items()]
    assert sorted(found) == sorted((files | {"other": b"stays"}).items())


def test_a_port_that_speaks_http_alone(grid, cluster):
    files = {"a b%20": b"1", "sub/large": noise(65 * MB)}
    give(lay(grid.top / "apart-data/in", files), "xrootd")

    assert read_tree(staged(cluster, f"{grid.urls['apart']}/in")) == files
    assert deliver(cluster, files, f"out results to={grid.urls['apart']}/out")[1].returncode == 0
    assert read_tree(grid.top / "apart-data/out") == files
