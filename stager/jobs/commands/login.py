"""`login` and `logout`. The command writes the secret itself, so the service never sees it."""

import os

from stager.errors import Cause, StagerError
from stager.jobs.commands.caller import Caller
from stager.jobs.reports import Report
from stager.model import urls
from stager.model.orders import MakeLoginDirectory


async def prepare(caller: Caller, name: str) -> Report:
    """Where the caller's credential for a source, given by its name or a URL in it, is to be put."""
    site = caller.service.site
    name = caller.locate(name).source if urls.is_url(name) else name
    usable = {n: source for n, source in site.policy.sources.items() if source.url and source.credential != "none"}
    if name not in usable:
        raise StagerError(
            Cause.BAD_INPUT,
            f"'{name[:64]}' is no source that takes your credential; use one of: {', '.join(usable) or 'none'}",
        )
    if not site.dispatcher.workers:
        raise StagerError(Cause.OUTAGE, "no worker is running; try again later")
    stem = site.config.login(caller.user.uid, name)
    await site.dispatcher.run(MakeLoginDirectory(os.path.dirname(stem), caller.user.uid))
    return {"source": name, "kind": usable[name].kind, "stem": stem}
