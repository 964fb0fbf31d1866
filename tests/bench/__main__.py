import argparse
import json
import os
import pwd
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

from stager.sandbox import Sandbox
from tests.bench import inputs
from tests.bench.jobs import time_job
from tests.bench.memory import warm_memory
from tests.bench.sources import KINDS, Servers
from tests.rigs import mounts, processes

STAGER = Path(sys.executable).with_name("stager")
GIVE_UP_FACTOR = 1.5


class Bench:
    def __init__(self, top, stack, source_names):
        self.top = top
        self.data = stack.enter_context(mounts.tmpfs(top / "data", "size=50%,nr_inodes=0"))
        self.target = stack.enter_context(mounts.tmpfs(top / "target", "size=50%,nr_inodes=0"))
        self.peak_mb = 0
        servers = Servers(top, self.data, stack)
        self.sources = [KINDS[name](name, servers) for name in source_names]
        policy = {
            "sources": {"all": {"path": str(top)}}
            | {k: v for source in self.sources for k, v in source.policy.items()},
            "tiers": {"memory": {"path": f"{self.target}/tier", "capacity": "1T"}},
            "ca_directory": str(servers.pki.ca_directory),
        }
        (top / "policy.yaml").write_text(json.dumps(policy))
        self.sandbox = Sandbox(top / "sandbox")
        self.sandbox.up(top / "policy.yaml")
        stack.callback(self.sandbox.down)
        self.environment = os.environ | self.sandbox.environment()
        for source in filter(lambda source: source.keys, self.sources):
            (top / "keys").write_text(source.keys)
            self.stager("login", source.name, "--keys", top / "keys")

    def stager(self, *arguments):
        return self.run(STAGER, *arguments)

    def run(self, *arguments):
        """As an ordinary user, but for what only operators may do."""
        nobody = pwd.getpwnam("nobody")
        user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []} if "evict" not in arguments else {}
        done = subprocess.run(arguments, env=self.environment, capture_output=True, cwd="/", **user)
        assert done.returncode == 0, done.stderr
        return done

    @contextmanager
    def watching_memory(self):
        stop = threading.Event()
        worker, serve = self.sandbox.daemon("worker").pid, self.sandbox.daemon("serve").pid

        def watch():
            while not stop.wait(0.02):
                self.peak_mb = max(self.peak_mb, processes.peak_memory_mb([worker, serve, *processes.movers(worker)]))

        watcher = threading.Thread(target=watch)
        watcher.start()
        yield
        stop.set()
        watcher.join()

    def time_stager(self, source, name, label, first):
        with source.open(name) as (urls, _):
            with self.watching_memory() if first else nullcontext():
                began = time.monotonic()
                done = self.stager("prefetch", urls[label])
                seconds = time.monotonic() - began
            assert b"miss:" in done.stderr, done.stderr
            inputs.verify(self.data / name, Path(os.fsdecode(done.stdout.strip())), every_byte=first, flat=source.flat)
            self.stager("cache", "unpin", urls[label])
            self.stager("cache", "evict", urls[label])
        return seconds

    def time_peer(self, source, name, command, limit_s=None):
        """None if it was stopped at the limit."""
        copy, work = self.target / "copy", self.target / "work"
        copy.mkdir()
        work.mkdir()
        with source.open(name) as (_, variables):
            variables = os.environ | variables | {"TO": str(copy), "WORK": str(work)}
            began = time.monotonic()
            with open(self.top / "peer.log", "w") as log:
                process = subprocess.Popen(
                    ["bash", "-o", "pipefail", "-c", command], env=variables, stdout=log, stderr=log, process_group=0
                )
            timer = threading.Timer(limit_s or 3600, kill_tree, [process.pid])
            timer.start()
            code = process.wait()
            seconds = time.monotonic() - began
            timer.cancel()
            timer.join()
        assert code in (0, -signal.SIGKILL), (self.top / "peer.log").read_text()
        if code == 0:
            inputs.verify(self.data / name, copy, every_byte=False, flat=source.flat)
        shutil.rmtree(copy)
        shutil.rmtree(work)
        return seconds if code == 0 else None

    def best_settings(self, source, name):
        """One trial of each setting. It is stopped once it is well behind the best of its class."""
        if len(source.peers) == len(source.peers[0].settings) == 1:
            return {peer: peer.command.format(*peer.settings[0]) for peer in source.peers}
        best, fastest = {}, {}
        for peer in source.peers:
            for setting in peer.settings:
                command = peer.command.format(*setting)
                limit_s = peer.checksums in fastest and GIVE_UP_FACTOR * fastest[peer.checksums]
                seconds = self.time_peer(source, name, command, limit_s)
                say(f"  trial, {peer.name} {setting}: " + (f"{seconds:.2f} s" if seconds else f"over {limit_s:.2f} s"))
                if seconds:
                    best[peer] = min(best.get(peer, (seconds, command)), (seconds, command))
                    fastest[peer.checksums] = min(fastest.get(peer.checksums, seconds), seconds)
        return {p: command for p, (seconds, command) in best.items() if seconds < 1.25 * fastest[p.checksums]}

    def rows(self, source, name, runs, with_peers):
        """One for each protocol by which Stager reaches the source."""
        with source.open(name) as (urls, _):
            ours = {label: [] for label in urls}
        for label in ours:
            say(f"{label}, {name}: the first copy took {self.time_stager(source, name, label, first=True):.2f} s")
        commands = self.best_settings(source, name) if with_peers else {}
        theirs = {peer: [] for peer in commands}
        for _ in range(runs):
            for label, times in ours.items():
                times.append(self.time_stager(source, name, label, first=False))
            for peer, command in commands.items():
                theirs[peer].append(self.time_peer(source, name, command))
        for label, times in ours.items():
            cells = [f"{label}, {name}", spread(times)]
            for checksums in (True, False) if with_peers else ():
                medians = {statistics.median(theirs[peer]): peer for peer in theirs if peer.checksums == checksums}
                best = min(medians, default=None)
                cells += (
                    [f"{spread(theirs[medians[best]])} {medians[best].name}", f"{best / statistics.median(times):.2f}x"]
                    if best
                    else ["", ""]
                )
            say(" | ".join(cells))
            yield cells

    def job_rows(self, source, name, runs):
        with source.open(name) as (urls, _):
            for label, url in urls.items() if source.destination else ():
                times = zip(*(time_job(self, source, name, url) for _ in range(runs)), strict=True)
                yield [f"{label}, {name}", *map(spread, times)]


def kill_tree(pid):
    """fpsync gives its children process groups of their own."""
    try:
        os.kill(pid, signal.SIGSTOP)
        for child in processes.children(pid):
            kill_tree(child)
        os.kill(pid, signal.SIGKILL)
    except ProcessLookupError:
        pass


def spread(seconds):
    return f"{statistics.median(seconds):.2f} ({min(seconds):.2f}-{max(seconds):.2f})"


def print_table(header, rows):
    for cells in (header, ["---"] * len(header), *rows) if rows else ():
        print("| " + " | ".join(cells) + " |")
    print()


def say(text):
    print(text, file=sys.stderr, flush=True)


def main():
    parser = argparse.ArgumentParser(prog="deploy/bench", description="Time stager prefetch beside tuned copiers.")
    parser.add_argument("--inputs", nargs="+", choices=inputs.SIZES, default=list(inputs.SIZES))
    parser.add_argument("--sources", nargs="+", choices=KINDS, default=["slow", "local"])
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="shrink the inputs by this factor")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--no-jobs", dest="jobs", action="store_false", help="leave out the runs through sbatch")
    options = parser.parse_args()
    os.umask(0o022)
    rows, job_rows = [], []
    with tempfile.TemporaryDirectory(prefix="stager-bench.", dir="/var/tmp") as top, ExitStack() as stack:
        os.chmod(top, 0o755)
        bench = Bench(Path(top), stack, options.sources)
        for name in options.inputs:
            size_bytes = inputs.create(name, bench.data / name, options.seed, options.scale)
            with warm_memory(size_bytes * 5 // 4 + 1024**3):
                for source in bench.sources:
                    with source.holding(name):
                        rows += bench.rows(source, name, options.runs, not options.no_peers)
                        job_rows += bench.job_rows(source, name, options.runs) if options.jobs else []
            shutil.rmtree(bench.data / name)
    header = ["Source, input", "Stager", "Fastest that checksums", "Ratio", "Fastest that does not", "Ratio"]
    header = header[: len(rows[0])]
    print_table(header, sorted(rows, key=lambda row: row[0].partition(",")[0]))
    print_table(["Source, input", "sbatch to start, miss", "sbatch to start, hit", "End to outputs in place"], job_rows)
    print(f"Seconds: median (range) of {options.runs} runs. Stager's largest process: {bench.peak_mb:.0f} MB.")


if __name__ == "__main__":
    main()
