"""The routes that the command line calls: POST /api/NAME, with JSON both ways."""

from collections.abc import Awaitable, Callable

from msgspec import Struct
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from stager.errors import Cause, StagerError
from stager.jobs import reports
from stager.jobs.commands import cache, follow, login, mend
from stager.jobs.commands.caller import Caller
from stager.jobs.service import Service
from stager.model import codec
from stager.model.records import Failure, Phase
from stager.server.peers import body, peer

_WAIT_S = 10
_PROGRESS_EVERY_S = 0.5


class Call(Struct, forbid_unknown_fields=True):
    job: str = ""
    path: str = ""
    id: str = ""
    pin_s: float = 0
    variables: dict[str, str] = {}


def routes(service: Service) -> list[Route]:
    site = service.site

    async def prefetch(caller: Caller, call: Call) -> object:
        """Start one, or with its id wait a moment for it."""
        if call.id:
            started = cache.own_prefetch(caller, call.id)
            await site.changed.until(lambda: started.phase is not Phase.STAGING, _PROGRESS_EVERY_S)
        else:
            started = await cache.prefetch(caller, call.path, call.pin_s, call.variables)
        await site.store.sync()
        return reports.of_claim(started, site)

    async def stats(caller: Caller, call: Call) -> object:
        troubles = {tier: error.message for tier, error in service.surveys.troubles.items()}
        return reports.totals(site) | {"ready": service.surveys.complete, "troubles": troubles}

    async def entries(caller: Caller, call: Call) -> object:
        return [reports.of_entry(entry, site) for entry in cache.entries(caller)]

    handlers: dict[str, Callable[[Caller, Call], Awaitable[object]]] = {
        "status": lambda caller, call: follow.status(caller, call.job),
        "wait": lambda caller, call: follow.wait(caller, call.job, _WAIT_S),
        "retry": lambda caller, call: mend.retry(caller, call.job),
        "rescue": lambda caller, call: mend.rescue(caller, call.job, call.path),
        "discard": lambda caller, call: mend.discard(caller, call.job),
        "prefetch": prefetch,
        "cancel": lambda caller, call: service.prefetches.end(cache.own_prefetch(caller, call.id)),
        "login": lambda caller, call: login.prepare(caller, call.path),
        "stats": stats,
        "entries": entries,
        "unpin": lambda caller, call: cache.unpin(caller, call.path),
        "evict": lambda caller, call: cache.evict(caller, call.path),
    }

    async def endpoint(request: Request) -> Response:
        try:
            try:
                handler, call = handlers[request.path_params["name"]], codec.decode(await body(request), Call)
            except (KeyError, ValueError, RecursionError, ClientDisconnect):
                raise StagerError(Cause.BAD_INPUT, "no such request; use the service's own release of stager") from None
            status, result = 200, await handler(Caller(service, peer(request)), call)
        except StagerError as error:
            status, result = 422, Failure.of(error)
        return Response(codec.encode(result), status, media_type="application/json")

    return [Route("/api/{name}", endpoint, methods=["POST"])]
