"""The same copies through sbatch, timed by the clock that the job itself reads."""

import shutil
import time


def time_job(bench, source, name, url):
    """Seconds from sbatch to the job's start on a miss and on a hit, and from its end until `wait` returns."""
    home = bench.target / "home"
    home.mkdir()
    home.chmod(0o777)

    def run(directives, script):
        options = [f"--chdir={home}", f"--bb={directives}", f"--wrap={script}; date +%s.%N", "--output=clock"]
        submitted = time.time()
        job = bench.run("sbatch", "--parsable", *options).stdout.strip()
        bench.stager("wait", job)
        ran = float((home / "clock").read_text())
        return ran - submitted, time.time() - ran

    miss, hit = (run(f"in {url}", "true")[0] for _ in range(2))
    bench.stager("cache", "evict", url)
    with source.destination(url) as to:
        _, out = run(f"out results to={to}", f"ln -s {bench.data / name} $STAGER_DIR/results")
    shutil.rmtree(home)
    return miss, hit, out
