"""Points in time, as admins type them."""

import re
from contextlib import suppress
from datetime import datetime, time, timedelta

from engine.settings import parse_duration_s

_TIME_OF_DAY = re.compile(r"(\+?)(\d{1,6}):([0-5]\d)(?::([0-5]\d))?", re.ASCII)


def parse_moment(text: str, now_s: float, virtual_clock: bool) -> float:
    """ "8h" is eight hours ago, and "03:15" the latest such local time. Raises ValueError.

    A virtual clock has no dates, and counts from its start: "+2:30".
    """
    text = text.strip()
    with suppress(ValueError):
        if re.search("[a-z]", text.lower()):
            return now_s - parse_duration_s(text.lower().removesuffix("ago"))
    of_day = _TIME_OF_DAY.fullmatch(text)
    hours, minutes, seconds = (
        (int(part or 0) for part in of_day.groups()[1:]) if of_day else [0] * 3
    )
    if virtual_clock:
        if of_day:
            return 3600 * hours + 60 * minutes + seconds
        raise ValueError("on a virtual clock, expected 8h (ago) or +2:30 (from the start)")
    try:
        now = datetime.fromtimestamp(now_s)
        if of_day and not of_day[1]:
            moment = datetime.combine(now, time(hours, minutes, seconds))
            return (moment if moment <= now else moment - timedelta(days=1)).timestamp()
        if (days := {"today": 0, "yesterday": 1}.get(text.lower())) is not None:
            return datetime.combine(now - timedelta(days=days), time()).timestamp()
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        raise ValueError("expected 8h (ago), 03:15, yesterday or 2027-01-31 03:15") from None
