"""Several tiers, and sources and tiers that go away."""

import subprocess
from pathlib import Path

from tests.rigs import mounts, processes
from tests.rigs.cluster import cluster_in, eventually, write_tree

TIERS = """
tiers:
  small: {{path: {top}/tier-small, capacity: 2M, holds: [cache]}}
  large: {{path: {top}/tier-large, capacity: 1G}}
"""


def test_each_input_takes_the_first_tier_with_room(top):
    with cluster_in(top, TIERS) as cluster:
        write_tree(cluster.new_workplace() / "set", {"little": b"x" * 1000, "much": b"x" * 3_000_000})

        job = cluster.finish("#STAGER in set/little; in set/much\ncat $STAGER_DIR/* | wc -c; realpath $STAGER_DIR")

        assert [item["tier"] for item in cluster.status(job)["inputs"]] == ["small", "large"]
        assert cluster.output(job).startswith(f"3001000\n{top}/tier-large/")


def test_an_unmounted_source_is_an_outage_and_a_read_only_one_takes_no_output(top):
    real = write_tree(top / "real", {"file": "input"})
    point = top / "point"
    point.mkdir()
    with cluster_in(top, sources="archive: {{path: {top}/point, access: read}}") as cluster:
        cluster.new_workplace()
        subprocess.run(["mount", "--bind", real, point], check=True)
        try:
            cluster.prefetch(point)
        finally:
            subprocess.run(["umount", point], check=True)
        assert "may write to" in cluster.sbatch(f"#STAGER out r into={point}\ntrue", check=False).stderr

        job = cluster.submit(f"#STAGER in {point}\ncat $STAGER_DIR/point/file")
        eventually(lambda: "source archive is away" in cluster.squeue(job, "Comment"))
        subprocess.run(["mount", "--bind", real, point], check=True)
        try:
            cluster.stager("wait", job)
        finally:
            subprocess.run(["umount", point], check=True)

        assert cluster.output(job) == "input"


def test_an_unmounted_tier_is_an_outage(top):
    with cluster_in(top) as cluster:
        write_tree(cluster.new_workplace() / "set", {"file": "input"})
        with mounts.tmpfs(cluster.tier, "size=1M"):
            job = cluster.submit("#STAGER in set\ncat $STAGER_DIR/set/file")
            eventually(lambda: "is away" in cluster.squeue(job, "Comment"))
            assert not list(cluster.tier.iterdir())

        cluster.stager("wait", job)

        assert cluster.output(job) == "input"


def test_no_process_grows_past_300_mb(top):
    with mounts.tmpfs(top / "data", "size=2G"), mounts.tmpfs(top / "tier", "size=2G"), cluster_in(top) as cluster:
        source = cluster.new_workplace() / "set"
        source.mkdir()
        for number in range(100_000):
            (source / f"a-file-with-a-name-of-ordinary-length-{number}").touch()
        (source / "large").write_bytes(b"x" * 400_000_000)
        prefetch = subprocess.Popen(["stager", "prefetch", source], env=cluster.environment(), stdout=subprocess.PIPE)
        peaks = []
        while prefetch.poll() is None:
            worker = cluster.pid("worker")
            peaks.append(processes.peak_memory_mb([cluster.pid("serve"), worker, *processes.movers(worker)]))

        staged = Path(prefetch.communicate()[0].decode().strip())
        assert len(list(staged.iterdir())) == 100_001
        assert 0 < max(peaks) < 300
