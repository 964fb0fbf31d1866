"""Finding attempts by the numbers that users and Slurm call jobs by."""

from collections.abc import Iterator

from stager.model.records import Attempt, Phase


class Attempts:
    def __init__(self) -> None:
        self.by_token: dict[str, Attempt] = {}
        self.open: dict[str, Attempt] = {}
        """Those that are not done."""
        self._by_number: dict[int, dict[str, Attempt]] = {}

    def __iter__(self) -> Iterator[Attempt]:
        return iter(self.by_token.values())

    def put(self, attempt: Attempt) -> None:
        """Add an attempt, or note that its phase changed."""
        self.by_token[attempt.token] = attempt
        for number in attempt.job.ids:
            self._by_number.setdefault(number, {})[attempt.token] = attempt
        if attempt.phase is Phase.DONE:
            self.open.pop(attempt.id, None)
        else:
            self.open[attempt.id] = attempt

    def remove(self, attempt: Attempt) -> None:
        del self.by_token[attempt.token]
        for number in attempt.job.ids:
            del self._by_number[number][attempt.token]
            if not self._by_number[number]:
                del self._by_number[number]

    def named(self, number: int, task_id: int | None = None) -> list[Attempt]:
        """Oldest first. An array's number names all its tasks."""
        found = (a for a in self._by_number.get(number, {}).values() if a.job.named_by(number, task_id))
        return sorted(found, key=lambda attempt: attempt.created_at)

    def of_job(self, job_id: int) -> list[Attempt]:
        return [attempt for attempt in self.named(job_id) if attempt.job.id == job_id]


def latest(attempts: list[Attempt]) -> list[Attempt]:
    """Each job's last attempt, given all of them oldest first."""
    return list({attempt.job.id: attempt for attempt in attempts}.values())
