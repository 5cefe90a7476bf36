"""A date as a spreadsheet or a person wrote it."""

from datetime import UTC, datetime

from dateutil import parser

# A part that the text lacks is taken from the default, and so comes out otherwise with the other.
DEFAULTS = datetime(2000, 1, 1), datetime(2004, 3, 3)
ISO = "Write it as 2026-03-14T10:00"


def read_time(text: str) -> float:
    """As Unix time. With no zone it is taken as UTC. Raises ValueError, with a clause on what is wrong."""
    orders = (False,) if text[:4].isdigit() else (False, True)  # after a year, the month always comes first
    try:
        readings = [
            [parser.parse(text, default=one, dayfirst=order, tzinfos=_zone) for one in DEFAULTS] for order in orders
        ]
    except (ValueError, OverflowError):
        raise ValueError(f"which is no date that rlhp can read. {ISO}") from None
    if len(set(readings[0])) > 1:
        raise ValueError(f"which lacks a day, a month or a year. {ISO}")
    when, other = readings[0][0], readings[-1][0]
    if when != other:
        raise ValueError(f"which may be {when.day} {when:%B} or {other.day} {other:%B}. {ISO}")
    return when.replace(tzinfo=when.tzinfo or UTC).timestamp()


def _zone(name: str | None, offset: int | None) -> int | None:
    """A name alone, such as CST, stands for several zones."""
    if name and offset is None:
        raise ValueError(name)
    return offset


def written_time(when: float) -> str:
    """As an export's tables have it."""
    return datetime.fromtimestamp(when, UTC).isoformat()
