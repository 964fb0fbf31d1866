"""The routes that slurm-plugins/stager/client.lua calls.

200 means go on, 202 and 503 ask again, and 422 carries the text that the user is to see.
"""

import os
from collections.abc import Awaitable, Callable

from starlette.datastructures import QueryParams
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from stager.config.service import find_account
from stager.errors import Cause, StagerError
from stager.jobs import submissions
from stager.jobs.service import Service
from stager.model.request import User
from stager.server.peers import PeerProtocol, body, peer
from stager.slurm.base_state import ending_of

Hook = Callable[[QueryParams, str], Awaitable[Response]]


def _answer(done: bool) -> Response:
    return Response(status_code=200 if done else 202)


def routes(service: Service) -> list[Route]:
    PeerProtocol.trusted = slurm = frozenset({0, find_account(service.site.config.slurm_user).uid})

    async def check(query: QueryParams, sealed: str) -> Response:
        name = os.fsdecode(bytes.fromhex(query["name"]))
        notices = submissions.check(service, sealed, int(query["uid"]), name, query["array"] == "1")
        return PlainTextResponse("\n".join(notices))

    async def stage_in(query: QueryParams, sealed: str) -> Response:
        user, wait_s = User(int(query["uid"]), int(query["gid"])), float(query["wait"])
        return _answer(await submissions.stage_in(service, int(query["job"]), user, query["token"], sealed, wait_s))

    async def stage_out(query: QueryParams, _: str) -> Response:
        ending = ending_of(int(query["state"])) if "state" in query else None
        return _answer(await submissions.stage_out(service, query["token"], ending, float(query["wait"])))

    async def teardown(_: QueryParams, __: str) -> Response:
        service.reconciler.poke()
        return _answer(True)

    def route(name: str, hook: Hook) -> Route:
        async def endpoint(request: Request) -> Response:
            if peer(request).uid not in slurm:
                return PlainTextResponse("only Slurm calls the hooks; check 'slurm_user:'", 403)
            try:
                return await hook(request.query_params, (await body(request)).decode("latin-1"))
            except ClientDisconnect:
                return Response(status_code=503)
            except StagerError as error:
                text = error.message if hook is check else str(error)
                return PlainTextResponse(text, 503 if error.cause is Cause.OUTAGE else 422)

        return Route(f"/hooks/{name}", endpoint, methods=["POST"])

    return [
        route("check", check),
        route("stage-in", stage_in),
        route("stage-out", stage_out),
        route("teardown", teardown),
    ]
