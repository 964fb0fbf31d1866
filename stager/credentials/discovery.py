"""Where people keep their secrets: WLCG's conventions for tokens and proxies, and AWS's for keys."""

import os
from collections.abc import Mapping

from stager.credentials import secrets
from stager.credentials.secrets import KEYS, PROXY, TOKEN, Secret


def discover(kind: str, variables: Mapping[str, str], uid: int) -> Secret | None:
    if kind == TOKEN and variables.get("BEARER_TOKEN", "").strip():
        return secrets.parse(kind, "in $BEARER_TOKEN", os.fsencode(variables["BEARER_TOKEN"]))
    if kind == KEYS and variables.get("AWS_ACCESS_KEY_ID"):
        names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
        text = "[default]\n" + "".join(f"{name} = {variables.get(name, '')}\n" for name in names)
        return secrets.parse(kind, "in $AWS_ACCESS_KEY_ID and $AWS_SECRET_ACCESS_KEY", os.fsencode(text))
    for path in filter(None, _files(kind, variables, uid)):
        if (data := secrets.read(path, uid)) and data.strip():
            return secrets.parse(kind, f"in {path}", data, variables.get("AWS_PROFILE"))
    return None


def _files(kind: str, variables: Mapping[str, str], uid: int) -> list[str | None]:
    if kind == TOKEN:
        runtime = variables.get("XDG_RUNTIME_DIR") or f"/run/user/{uid}"
        return [variables.get("BEARER_TOKEN_FILE"), f"{runtime}/bt_u{uid}", f"/tmp/bt_u{uid}"]
    if kind == PROXY:
        return [variables.get("X509_USER_PROXY"), f"/tmp/x509up_u{uid}"]
    return [variables.get("AWS_SHARED_CREDENTIALS_FILE") or os.path.expanduser("~/.aws/credentials")]
