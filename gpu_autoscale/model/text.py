"""Text helpers that the scaler, the advisor and the plugin share."""

import math
import re
from datetime import UTC, datetime

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]  # the middle two only with a byte order mark
# Control characters but newline, and the bidirectional overrides that reorder what a reader sees.
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_LINE_BREAK = re.compile("[\r\x0b\x0c\x85\u2028\u2029]")
_BREAK_OR_PADDING = re.compile(r"\s{17,}|\s*\n\s*")  # long padding makes a terminal wrap the line


def decode_text(data: bytes) -> str:
    """A user's file, in Unicode or Windows-1252. Empty if it is no text."""
    import charset_normalizer  # it is slow to load, and most commands read no file

    return str(charset_normalizer.from_bytes(data, threshold=math.inf, cp_isolation=_ENCODINGS).best() or "")


def printable(text: str) -> str:
    """Text from a cluster or a user, made safe for a terminal."""
    return _UNPRINTABLE.sub(lambda found: " " if found[0] in "\t\r" else "\ufffd", text)


def one_line(text: str) -> str:
    """Printable, and with no way to start a line of its own, where it could pass for something that we said."""
    return _BREAK_OR_PADDING.sub(" ", printable(_LINE_BREAK.sub("\n", text)))


def count(number: float, noun: str) -> str:
    """`1 GPU`, `2 GPUs`."""
    return f"1 {noun}" if number == 1 else f"{number:,.12g} {noun}s"


def format_time(at: float) -> str:
    """RFC 3339, in whole seconds, as the API server writes it."""
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%dT%H:%M:%SZ}"


def span(seconds: float) -> str:
    """A length of time as people say it: `45 s`, `4 min`, `2 h 5 min`, `3 d 4 h`."""
    whole = max(0, round(seconds))
    if whole < 90:
        return f"{whole} s"
    hours, minutes = divmod(round(whole / 60), 60)
    if not hours:
        return f"{minutes} min"
    if hours < 48:
        return f"{hours} h {minutes} min" if minutes else f"{hours} h"
    days, hours = divmod(hours, 24)
    return f"{days} d {hours} h" if hours else f"{days} d"
