"""The copiers that Stager is measured against. Each setting is tried, and a copier's best one counts."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Peer:
    name: str
    checksums: bool
    command: str
    """For bash, with $TO, $WORK and the source's variables set."""
    settings: tuple


_RCLONE = 'rclone copy --config "" --transfers {0} --checkers {0} --multi-thread-streams {1} "$FROM" "$TO"'
_UNCHECKED = " --ignore-checksum --inplace --no-check-dest"
_FPSYNC = 'fpsync -n {} -f {} -s 64m -t "$WORK" "$FROM/" "$TO/"'
_RSYNC = 'rsync -a {} "$FROM/" "$TO/"'
_CP = (
    'cd "$FROM" && find . -type d -print0 | (cd "$TO" && xargs -0 mkdir -p) && '
    'find . -type f -print0 | xargs -0 -P {} -n {} cp --preserve=timestamps --parents -t "$TO"'
)
_CURL = 'cd "$TO" && curl -sSZ --parallel-immediate --parallel-max {} --create-dirs -K "$LIST"'
# Page reads have a CRC of their own, which costs time and adds nothing to the Adler-32.
_XRDCP = (
    "XRD_CPUSEPGWRTRD=0 xrdcp --silent --recursive --parallel {} --streams {} --cksum adler32:source "
    '"$ROOT" "$WORK/" && mv "$WORK"/*/* "$TO"'
)

# rsync, and fpsync through it, checksum every file that they transfer.
SLOW = [
    Peer("fpsync", True, _FPSYNC, ((64, 200), (128, 200), (32, 200))),
    Peer("rclone", True, _RCLONE, ((64, 16), (128, 32))),
    Peer("rsync", True, _RSYNC, (("--inplace",),)),
    Peer("rclone, unchecked", False, _RCLONE + _UNCHECKED, ((64, 16), (128, 32))),
    Peer("parallel cp", False, _CP, ((64, 16), (128, 64), (64, 1))),
]
LOCAL = [
    Peer("fpsync", True, _FPSYNC, ((4, 2000),)),
    Peer("rclone", True, _RCLONE, ((4, 4),)),
    Peer("rsync", True, _RSYNC, (("",), ("--inplace",))),
    Peer("rclone, unchecked", False, _RCLONE + _UNCHECKED, ((4, 4),)),
    Peer("parallel cp", False, _CP, ((4, 200), (4, 1))),
]
# rclone knows no Adler-32 over WebDAV. curl is handed the list of files.
XROOTD = [
    Peer("xrdcp", True, _XRDCP, ((128, 1), (16, 1), (4, 1), (16, 4))),
    Peer("curl -Z", False, _CURL, ((256,), (64,), (8,))),
    Peer("rclone, unchecked", False, _RCLONE + _UNCHECKED, ((128, 16), (16, 8))),
]
S3 = [
    Peer("rclone", True, _RCLONE + " --use-server-modtime --fast-list", ((128, 16), (32, 8), (8, 4))),
    Peer("rclone, unchecked", False, _RCLONE + _UNCHECKED + " --use-server-modtime --fast-list", ((128, 16), (16, 8))),
]
# It takes at most five threads.
RUCIO = [Peer("rucio download", True, 'rucio download --no-subdir --ndownloader {} --dir "$TO" "$DID"', ((5,),))]
