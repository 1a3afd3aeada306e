"""Reads and writes rates, sizes and durations. Whatever could mean two things is refused."""

import re
import time
from decimal import Decimal

from ringlab.errors import Refusal

MIN_RATE_BPS = 100 * 10**3
MAX_RATE_BPS = 4 * 10**12

_NUMBER = r"([0-9]{1,18}(?:\.[0-9]{1,12})?|\.[0-9]{1,12})"
_POWERS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
_PREFIX_WORDS = {"": "", "k": "kilo", "m": "mega", "g": "giga", "t": "tera"}
_UNIT_SECONDS = {
    **dict.fromkeys(("ms",), Decimal("0.001")),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), Decimal(1)),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), Decimal(60)),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), Decimal(3600)),
    **dict.fromkeys(("d", "day", "days"), Decimal(86400)),
}


def parse_rate(key: str, text: str) -> int:
    """Return bits per second. Prefixes are decimal."""
    match = re.fullmatch(rf"{_NUMBER}\s*([kmgtKMGT]?)([A-Za-z/]*)", text.strip())
    if not match:
        raise Refusal(f"{key}={text} is not a rate.\nWrite one like {key}=40Gbit or {key}=500Mbit, or {key}=null.")
    number, prefix, unit = match[1], match[2].lower(), match[3]
    if not prefix and not unit:
        if not Decimal(number):
            raise Refusal(f"{key}={text} would let nothing through.\nWrite {key}=null for no limit.")
        raise Refusal(f"{key}={text} has no unit.\nWrite {key}={number}Gbit or {key}={number}Mbit.")
    word = _PREFIX_WORDS[prefix]
    advice = f"Write {key}={number}{prefix.upper()}bit for {number} {word}bits per second."
    if unit.lower() == "bps":
        raise Refusal(f"{key}={text} is ambiguous: tc reads {match[2]}{unit} as {word}bytes per second.\n{advice}")
    if unit != "b/s" and not re.fullmatch(r"(bits?)?(/s|/sec)?", unit.lower()):
        raise Refusal(f"{key}={text} is not clearly in bits per second.\n{advice}")
    # The kernel counts whole bytes per second.
    rate_bps = int(Decimal(number) * 1000 ** _POWERS[prefix]) // 8 * 8
    if not MIN_RATE_BPS <= rate_bps <= MAX_RATE_BPS:
        raise Refusal(f"{key}={text} is outside {format_rate(MIN_RATE_BPS)} to {format_rate(MAX_RATE_BPS)}.")
    return rate_bps


def format_rate(rate_bps: int) -> str:
    """Write a rate exactly, as parse_rate reads it."""
    power = min(4, (len(str(rate_bps)) - 1) // 3)
    return f"{(Decimal(rate_bps) / 1000**power).normalize():f}{('', 'k', 'M', 'G', 'T')[power]}bit"


def describe_rate(rate_bps: float) -> str:
    """Write a measured rate, to three figures."""
    return format_rate(int(float(f"{rate_bps:.3g}"))) + "/s"


def parse_size(key: str, text: str) -> int:
    """Return bytes. GB is decimal; GiB is binary, and so is a bare G, as in Slurm and Docker."""
    match = re.fullmatch(rf"{_NUMBER}\s*(?:([kmgt])(ib|i|b)?|(b))", text.strip().lower())
    size = int(Decimal(match[1]) * (1000 if match[3] == "b" else 1024) ** _POWERS[match[2] or ""]) if match else 0
    if not size:
        raise Refusal(f"{key}={text} is not a size above zero.\nWrite one like {key}=512MiB or {key}=2GB.")
    return size


def describe_size(size_bytes: int) -> str:
    power = min(4, max(0, size_bytes.bit_length() - 1) // 10)
    return f"{size_bytes / 1024**power:.4g}{('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def parse_duration(key: str, text: str) -> float:
    """Return seconds, from 90s, 1h30m, 2:00:00 or 1-12:00:00."""
    plain, part = text.strip().lower(), rf"{_NUMBER}\s*([a-z]+)\s*"
    parts = re.findall(part, plain)
    if clock := re.fullmatch(r"(?:([0-9]{1,4})-)?([0-9]{1,6}):([0-5][0-9]):([0-5][0-9])", plain):
        days, hours, minutes, rest = (int(field or 0) for field in clock.groups())
        seconds = float(((days * 24 + hours) * 60 + minutes) * 60 + rest)
    elif re.fullmatch(f"(?:{part})+", plain) and all(unit in _UNIT_SECONDS for _, unit in parts):
        seconds = float(sum(Decimal(number) * _UNIT_SECONDS[unit] for number, unit in parts))
    elif re.fullmatch(_NUMBER, plain):
        raise Refusal(f"{key}={text} has no unit.\nWrite {key}={plain}s, {key}={plain}m or {key}={plain}h.")
    elif short := re.fullmatch(r"([0-9]+):([0-9]+)", plain):
        raise Refusal(
            f"{key}={text} is ambiguous: hours and minutes, or minutes and seconds?\n"
            f"Write {key}={short[1]}h{short[2]}m or {key}={short[1]}m{short[2]}s."
        )
    else:
        raise Refusal(f"{key}={text} is not a duration.\nWrite one like 90s, 10m, 2h or 2:00:00.")
    if not seconds:
        raise Refusal(f"{key}={text} is no time at all.\nWrite a longer one, or {key}=null for no limit.")
    return seconds


def describe_moment(unix_seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(unix_seconds))


def describe_duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.3g} ms"
    if seconds < 120:
        return f"{seconds:.3g} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"
