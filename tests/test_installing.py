"""Installed outside the checkout, the package brings all that the sandbox needs."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.rigs.cluster import ALICE, give, run_as, write_tree

CHECKOUT = Path(__file__).parents[1]
SOURCES = ["stager", "slurm-plugins", "policies", "setup.cfg", "pyproject.toml", "README.md"]
TRY_IT = """
set -e
stager sandbox up sandbox
trap 'stager sandbox down sandbox' EXIT
eval "$(stager sandbox env sandbox)"
job=$($AS sbatch --parsable --bb='#STAGER in set; out copy to=copy' --wrap='cp $STAGER_DIR/set/file $STAGER_DIR/copy')
stager wait $job
"""


def copy_of_the_sources(top):
    (top / "sources").mkdir()
    subprocess.run(["cp", "-r", *SOURCES, top / "sources"], cwd=CHECKOUT, check=True)
    return top / "sources"


def wheel(top):
    subprocess.run([sys.executable, "-m", "build", "--outdir", top / "dist", copy_of_the_sources(top)], check=True)
    return next((top / "dist").glob("*.whl"))


def git_url(top):
    commit = "git init -q && git add . && git -c user.name=test -c user.email=test@localhost commit -qm test"
    subprocess.run(commit, shell=True, cwd=copy_of_the_sources(top), check=True)
    return f"git+file://{top}/sources"


def install(top, origin, place):
    """A new environment that borrows this one's libraries, but not its Stager."""
    subprocess.run([sys.executable, "-m", "venv", place], check=True)
    subprocess.run([place / "bin/pip", "install", "--quiet", "--no-deps", origin(top)], check=True)
    (site_packages,) = place.glob("lib/*/site-packages")
    for library in Path(sysconfig.get_path("purelib")).iterdir():
        if "stager" not in library.name and not (site_packages / library.name).exists():
            subprocess.run(["cp", "-r", library, site_packages], check=True)
    shutil.rmtree(top / "sources")
    write_tree(top / "work" / "set", {"file": "input"})
    give(top / "work")
    return {"PATH": f"{place}/bin:/usr/bin:/bin"}


def test_from_a_wheel_as_an_ordinary_user(top):
    environment = install(top, wheel, top / "venv")

    run_as(ALICE, "bash", "-c", TRY_IT, env=environment, cwd=top / "work")

    assert (top / "work/copy").read_text() == "input"


@pytest.mark.parametrize("hostname", [os.uname().nodename, "192.0.2.1"], ids=["loopback", "elsewhere"])
def test_from_a_git_url_into_a_directory_that_only_root_may_enter(top, hostname):
    """Whatever the host's name resolves to, Slurm must listen on loopback."""
    (top / "private").mkdir(0o700)
    environment = install(top, git_url, top / "private/venv")
    environment["AS"] = f"setpriv --reuid={ALICE} --regid={ALICE} --clear-groups"
    script = f"hostname {hostname}\n{TRY_IT}\nss -Hltnp | grep pid=$(cut -d' ' -f1 sandbox/log/slurmctld.pid),"

    done = run_as("root", "unshare", "--uts", "bash", "-c", script, env=environment, cwd=top / "work")

    assert (top / "work/copy").read_text() == "input"
    assert [line.split()[3][:4] for line in done.stdout.splitlines() if line.startswith("LISTEN")] == ["127."]
