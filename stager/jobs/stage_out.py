"""Delivering what a job wrote."""

from collections import defaultdict
from contextlib import suppress
from functools import partial

from stager.errors import TRANSIENT, Cause, StagerError
from stager.jobs.dispatch import Progress
from stager.jobs.retry import LOST_LEASE, persist
from stager.jobs.site import Site
from stager.model.manifest import Span
from stager.model.orders import Collect, Commit, Finish, Probe, Write
from stager.model.records import Attempt, Ending
from stager.model.request import Output, When

_COPYING = "copying the outputs"
_MENDED_BY_BATCH = TRANSIENT - {Cause.CHANGED}
"""A file that changed has to be listed again."""
_DUE = {
    Ending.SUCCESS: (When.SUCCESS, When.ALWAYS),
    Ending.FAILURE: (When.FAILURE, When.ALWAYS),
    Ending.UNKNOWN: (When.ALWAYS,),
}


def due(attempt: Attempt) -> dict[int, Output]:
    """The outputs that the job's ending calls for, by their index."""
    whens = _DUE.get(attempt.ending or Ending.UNSTARTED, ())
    return {index: output for index, output in enumerate(attempt.request.outputs) if output.when in whens}


class StageOut:
    def __init__(self, site: Site) -> None:
        self._site = site

    async def check_destinations(self, attempt: Attempt) -> None:
        site = self._site
        by_source = defaultdict(list)
        for output in attempt.request.outputs:
            by_source[output.destination.source].append(output)
        for source, outputs in by_source.items():
            endpoint = site.endpoints.for_claim(source, attempt)
            probe = partial(site.dispatcher.run, Probe(endpoint, outputs), source, user=attempt.user)
            site.endpoints.remember_mount(endpoint, await persist(probe, partial(site.explain_retry, attempt)))

    async def deliver(self, attempt: Attempt, output: Output, rescue: bool = False) -> str:
        """Returns the output's manifest, once it is durable under its final name."""
        try:
            return await persist(
                partial(self._try, attempt, output, rescue), partial(self._site.explain_retry, attempt)
            )
        except StagerError:
            await self.sweep(attempt)
            raise
        finally:
            self._site.progress.pop(attempt.id, None)

    async def _try(self, attempt: Attempt, output: Output, rescue: bool) -> str:
        site, source, user = self._site, output.destination.source, attempt.user
        assert attempt.tier
        tier, endpoint, manifest = attempt.tier, site.endpoints.for_claim(source, attempt), site.spool()
        await self.sweep(attempt)
        earlier = [] if rescue else list(attempt.delivered.values())
        order = Collect(
            endpoint,
            site.tier_path(tier),
            attempt.id,
            output,
            attempt.input_links,
            site.endpoints.readable_by_outputs,
            manifest.path,
            earlier,
            rescue,
        )
        collected = await site.dispatcher.run(order, source, tier, user=user)
        attempt.unfinished[manifest.path] = source
        site.save(attempt)
        progress = Progress(collected.content.size_bytes)
        attempt.activity, site.progress[attempt.id] = _COPYING, [progress]
        tokens: dict[Span, str] = {}
        tries, tell = 0, partial(site.explain_retry, attempt)

        async def write(batch: Span) -> None:
            nonlocal tries
            tries += 1
            # Each try has its own token, and so its own inodes.
            last, tokens[batch] = tokens.get(batch), f"{attempt.token}-{site.stamp():x}"
            order = Write(endpoint, manifest.path, batch, tokens[batch], last, progress.threads)
            progress.threads = await site.dispatcher.run(order, source, tier, user=user, progress=progress)
            attempt.activity = _COPYING

        async def commit(batch: Span) -> None:
            await site.dispatcher.insist(Commit(endpoint, manifest.path, batch, tokens[batch]), source, user=user)

        await site.dispatcher.spread(
            collected.batches, lambda batch: persist(partial(write, batch), tell, _MENDED_BY_BATCH)
        )
        await site.dispatcher.spread(collected.batches, commit)
        sweep = attempt.token if tries > len(tokens) or attempt.recovered else None
        await site.dispatcher.insist(Finish(endpoint, manifest.path, sweep), source, user=user)
        del attempt.unfinished[manifest.path]
        site.counters.bytes_delivered += collected.content.size_bytes
        return manifest.path

    async def sweep(self, attempt: Attempt) -> None:
        """Remove the temporary files of deliveries that were cut off, where the destination lets us."""
        for manifest, source in list(attempt.unfinished.items()):
            with suppress(StagerError):
                order = Finish(self._site.endpoints.for_claim(source, attempt), manifest, attempt.token)
                await persist(partial(self._site.dispatcher.run, order, source, user=attempt.user), only=LOST_LEASE)
                del attempt.unfinished[manifest]
                self._site.save(attempt)
