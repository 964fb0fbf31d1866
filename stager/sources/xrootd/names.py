"""XRootD has no escapes, whichever protocol reaches it."""

from stager.errors import Cause, StagerError


def refuse_odd_name(url: str) -> None:
    """It reads `a?b` as `a`, and a listing ends a name at a line break."""
    if "?" in url or "\n" in url or "\r" in url:
        raise StagerError(Cause.BAD_INPUT, f"XRootD cannot handle the ? or line break in {url}; rename it")
