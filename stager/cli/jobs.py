"""Following and mending jobs."""

from collections.abc import Iterator
from typing import Any

import click

from stager import client
from stager.cli.arguments import in_full
from stager.cli.output import json_option, print_json, print_lines, print_table
from stager.errors import Cause, StagerError
from stager.units import format_size

Report = dict[str, Any]


def _detail(job: Report) -> str:
    if job.get("activity"):
        return str(job["activity"])
    if job["state"].endswith("-failed"):
        return "{cause}: {message}".format_map(job["error"])
    return job.get("notice") or ""


def _describe(job: Report) -> Iterator[str]:
    yield f"job {job['job']}: {job['state']}" + (f" ({job['activity']})" if job["activity"] else "")
    for item in job["inputs"]:
        served = ""
        if "found" in item:
            served = f": {item['found']}, {format_size(item['size_bytes'])} on tier {item['tier']}"
        yield f"  in   {item['source']}{served}"
        if places := item.get("whereabouts"):
            yield "       files at the source: " + ", ".join(
                f"{place} ({count})" for place, count in sorted(places.items())
            )
    for item in job["outputs"]:
        state = "delivered" if item["delivered"] else f"not delivered (when={item['when']})"
        yield f"  out  {item['path']} -> {item['destination']}: {state}"
    if job.get("directory"):
        yield f"  directory: {job['directory']}"
    if job.get("error"):
        yield "  {cause}: {message}".format_map(job["error"])
    if job["state"] == "stage-in-failed":
        yield f"  mend the cause, then run `stager retry {job['job']}`"
    if job.get("notice"):
        yield f"  {job['notice']}"


def _act(name: str, job: str, as_json: bool, path: str = "") -> None:
    lines = client.call(name, job=job, path=path, timeout_s=None)
    if as_json:
        print_json(client.call("status", job=job))
    else:
        print_lines(lines)


@click.command()
@click.argument("job", required=False)
@json_option
def status(job: str | None, as_json: bool) -> None:
    """Show a job's inputs and outputs, or list your jobs."""
    jobs = client.call("status", job=job or "")
    if as_json:
        print_json(jobs)
    elif job:
        print_lines(line for report in jobs for line in _describe(report))
    else:
        rows = [
            (j["job"], j["state"], ",".join(i.get("found", "-") for i in j["inputs"]) or "-", _detail(j)) for j in jobs
        ]
        print_table(("JOB", "STATE", "INPUTS", "DETAIL"), rows)


@click.command()
@click.argument("job")
@json_option
def wait(job: str, as_json: bool) -> None:
    """Wait until a job has ended and its outputs are in place.

    Exits with 0 if the job succeeded, 3 if it did not, and 1 if staging failed.
    """
    client.call("stats")
    while not (answer := client.poll("wait", job=job))["over"]:
        pass
    if as_json:
        print_json(answer["jobs"])
    last = {report["job"]: report for report in answer["jobs"]}.values()
    for report in last:
        if report.get("error"):
            error = client.error_from(report["error"])
            message = f"job {report['job']}: {error.message}. See `stager status {report['job']}`"
            click.echo(f"stager: {StagerError(error.cause, message)}", err=True)
            raise SystemExit(1)
    for report in last:
        state = report["slurm_state"] or ("COMPLETED" if report.get("ending") in ("success", None) else "a failure")
        if state != "COMPLETED":
            notice = f"; {report['notice']}" if report.get("notice") else ""
            raise StagerError(Cause.JOB_FAILED, f"job {report['job']} ended as {state}{notice}")


@click.command()
@click.argument("job")
@json_option
def retry(job: str, as_json: bool) -> None:
    """Try a failed stage-in or stage-out again."""
    _act("retry", job, as_json)


@click.command()
@click.argument("job")
@click.argument("dest")
@json_option
def rescue(job: str, dest: str, as_json: bool) -> None:
    """Move what a job left in its directory to DEST. No file there is replaced."""
    _act("rescue", job, as_json, in_full(dest))


@click.command()
@click.argument("job")
@json_option
def discard(job: str, as_json: bool) -> None:
    """Delete a job's kept directory, and any undelivered outputs with it."""
    _act("discard", job, as_json)
