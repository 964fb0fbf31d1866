"""The same copies through sbatch, timed by the clock that the job itself reads."""

import shutil
import time


def time_job(bench, name):
    """Seconds from sbatch to the job's start on a miss and on a hit, and from its end until `wait` returns."""
    source, home = bench.data / name, bench.target / "home"
    home.mkdir()
    home.chmod(0o777)

    def run(directives, script):
        options = [f"--chdir={home}", f"--bb={directives}", f"--wrap={script}; date +%s.%N", "--output=clock"]
        submitted = time.time()
        job = bench.run("sbatch", "--parsable", *options).stdout.strip()
        bench.stager("wait", job)
        ran = float((home / "clock").read_text())
        return ran - submitted, time.time() - ran

    miss, hit = (run(f"in {source}", "true")[0] for _ in range(2))
    bench.stager("cache", "evict", source)
    _, out = run("out results into=.", f"ln -s {source} $STAGER_DIR/results")
    shutil.rmtree(home)
    return miss, hit, out
