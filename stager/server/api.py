"""The routes that the command line calls: POST /api/NAME, with JSON both ways."""

from collections.abc import Awaitable, Callable

from msgspec import Struct
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from stager.errors import Cause, StagerError
from stager.jobs import reports
from stager.jobs.commands import Commands
from stager.jobs.service import Service
from stager.model import codec
from stager.model.records import Failure, Phase
from stager.server.peers import body, caller

_WAIT_S = 10
_PROGRESS_EVERY_S = 0.5


class Call(Struct, forbid_unknown_fields=True):
    job: str = ""
    path: str = ""
    id: str = ""
    pin_s: float = 0


def routes(service: Service) -> list[Route]:
    site = service.site

    async def wait(commands: Commands, call: Call) -> object:
        over, jobs = await commands.wait(call.job, _WAIT_S)
        return {"over": over, "jobs": jobs}

    async def prefetch(commands: Commands, call: Call) -> object:
        started = commands.own_prefetch(call.id) if call.id else await commands.prefetch(call.path, call.pin_s)
        await site.changed.until(lambda: started.phase is not Phase.STAGING, _PROGRESS_EVERY_S if call.id else 0)
        await site.store.sync()
        return reports.of_claim(started, site)

    async def stats(commands: Commands, call: Call) -> object:
        troubles = {tier: error.message for tier, error in service.surveys.troubles.items()}
        return reports.totals(site) | {"ready": service.surveys.complete, "troubles": troubles}

    async def entries(commands: Commands, call: Call) -> object:
        return [reports.of_entry(entry, site) for entry in commands.entries()]

    handlers: dict[str, Callable[[Commands, Call], Awaitable[object]]] = {
        "status": lambda commands, call: commands.status(call.job or None),
        "wait": wait,
        "retry": lambda commands, call: commands.retry(call.job),
        "rescue": lambda commands, call: commands.rescue(call.job, call.path),
        "discard": lambda commands, call: commands.discard(call.job),
        "prefetch": prefetch,
        "cancel": lambda commands, call: service.prefetches.end(commands.own_prefetch(call.id)),
        "stats": stats,
        "entries": entries,
        "unpin": lambda commands, call: commands.unpin(call.path),
        "evict": lambda commands, call: commands.evict(call.path),
    }

    async def endpoint(request: Request) -> Response:
        try:
            try:
                handler, call = handlers[request.path_params["name"]], codec.decode(await body(request), Call)
            except (KeyError, ValueError, RecursionError, ClientDisconnect):
                raise StagerError(Cause.BAD_INPUT, "no such request; use the service's own release of stager") from None
            status, result = 200, await handler(Commands(service, caller(request)), call)
        except StagerError as error:
            status, result = 422, Failure.of(error)
        return Response(codec.encode(result), status, media_type="application/json")

    return [Route("/api/{name}", endpoint, methods=["POST"])]
