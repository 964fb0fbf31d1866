"""The copiers that Stager is measured against. Each setting is tried, and a copier's best one counts."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Peer:
    name: str
    checksums: bool
    command: str
    """For bash, with $FROM, $TO and $WORK set."""
    slow: tuple
    local: tuple


_RCLONE = 'rclone copy --config "" --transfers {0} --checkers {0} --multi-thread-streams {1} "$FROM" "$TO"'

# rsync, and fpsync through it, checksum every file that they transfer.
PEERS = [
    Peer(
        "fpsync",
        True,
        'fpsync -n {} -f {} -s 64m -t "$WORK" "$FROM/" "$TO/"',
        ((64, 200), (128, 200), (32, 200)),
        ((4, 2000),),
    ),
    Peer("rclone", True, _RCLONE, ((64, 16), (128, 32)), ((4, 4),)),
    Peer("rsync", True, 'rsync -a {} "$FROM/" "$TO/"', (("--inplace",),), (("",), ("--inplace",))),
    Peer(
        "rclone, unchecked",
        False,
        _RCLONE + " --ignore-checksum --inplace --no-check-dest",
        ((64, 16), (128, 32)),
        ((4, 4),),
    ),
    Peer(
        "parallel cp",
        False,
        'cd "$FROM" && find . -type d -print0 | (cd "$TO" && xargs -0 mkdir -p) && '
        'find . -type f -print0 | xargs -0 -P {} -n {} cp --preserve=timestamps --parents -t "$TO"',
        ((64, 16), (128, 64), (64, 1)),
        ((4, 200), (4, 1)),
    ),
]
