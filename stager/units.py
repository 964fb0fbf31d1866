"""Sizes and durations as people write and read them."""

import re
from decimal import Decimal

_NUMBER = r"([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})"
_SIZE = re.compile(_NUMBER + r"\s*(?:([kmgtp])(ib|b|i)?|b)?", re.IGNORECASE | re.ASCII)
_DURATION = re.compile(_NUMBER + r"\s*([smhdw])", re.IGNORECASE | re.ASCII)
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def parse_size(text: str) -> int:
    """Bytes. As in Slurm's burst buffers, G and GiB are binary and GB is decimal."""
    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise ValueError(f"'{text}' is not a size; write it like 200G, 1.5GiB or 3.5TB")
    number, prefix, suffix = match.groups("")
    base = 1000 if suffix.lower() == "b" else 1024
    power = "kmgtp".index(prefix.lower()) + 1 if prefix else 0
    return int(Decimal(number) * base**power)


def parse_duration(text: str) -> float:
    """Seconds. Only 0 needs no unit."""
    if text.strip() == "0":
        return 0
    match = _DURATION.fullmatch(text.strip())
    if not match:
        raise ValueError(f"'{text}' is not a duration; write it like 90s, 30m, 12h or 7d")
    return float(match[1]) * _SECONDS[match[2].lower()]


def format_size(size_bytes: float) -> str:
    if size_bytes < 1024:
        return f"{size_bytes:.0f} B"
    power = min((int(size_bytes).bit_length() - 1) // 10, 5)
    return f"{size_bytes / 1024**power:.1f} {'KMGTP'[power - 1]}iB"


def format_duration(seconds: float) -> str:
    for unit in "dhm":
        if seconds >= 1.5 * _SECONDS[unit]:
            return f"{seconds / _SECONDS[unit]:.0f}{unit}"
    return f"{max(seconds, 0):.0f}s"
