"""Turns nginx's `log_format` or Apache's `LogFormat` into a pattern for status and time.

No part of a pattern backtracks into an earlier one, so any line costs time in step with its length.
"""

import re
from dataclasses import dataclass
from typing import Literal

_QUOTED = r'(?:[^"\\\n]++|\\.)*+'
_WORD_OR_LIST = r"[^ \n]*+(?:(?:(?<=,) | : )[^ \n]*+)*+"  # "0.000, 0.003" after a retry
_STATUS = r"(\d{3})"
_TIME = r"(\d{1,12}+(?:\.\d{1,9}+)?+)(?![\d.])"
_NGINX_USUAL = (
    rf'[^"\n]*+"{_QUOTED}" {_STATUS} (?:\d++|-)(?: "{_QUOTED}")*+ '
    r"(?:rt=|request_time=)?(\d{1,9}\.\d{3})(?![\d.])"
)


@dataclass(frozen=True, slots=True)
class _Dialect:
    variable: str
    statuses: tuple[str, ...]
    time_units_ms: dict[str, float]  # the most exact first
    date: str  # holds a space


_DIALECTS = {
    "nginx": _Dialect(
        r"(\$\w+|\$\{\w+\})",
        ("$status", "${status}"),
        {"$request_time": 1000, "${request_time}": 1000},
        "$time_local",
    ),
    "apache": _Dialect(
        r"(%[<>!,\d]*(?:\{[^}]*\})?(?:\^t)?[A-Za-z%])",
        ("%>s", "%s"),
        {"%D": 0.001, "%{us}T": 0.001, "%{ms}T": 1},
        "%t",
    ),
}


@dataclass(frozen=True, slots=True)
class LineFormat:
    pattern: re.Pattern[bytes]  # two groups: the status and the time
    unit_ms: float
    time_first: bool = False


def line_format(server: Literal["nginx", "apache"], template: str | None) -> LineFormat:
    """With no template: nginx's common or combined format, followed by `$request_time`."""
    if template is None:
        return LineFormat(_compile(_NGINX_USUAL), 1000)
    dialect = _DIALECTS[server]
    parts = re.split(dialect.variable, _unescaped(template))
    literals, variables = parts[0::2], parts[1::2]
    status = next((name for name in dialect.statuses if name in variables), None)
    time = next((name for name in dialect.time_units_ms if name in variables), None)
    if status is None or time is None:
        wanted = f"{dialect.statuses[0]} and {next(iter(dialect.time_units_ms))}"
        raise ValueError(f"expected a format with {wanted}; add them to the server's log too")
    status_at, time_at = variables.index(status), variables.index(time)
    pattern = re.escape(literals[0])
    last = max(status_at, time_at)
    for at, name in enumerate(variables[: last + 1]):
        after = literals[at + 1]
        if at in (status_at, time_at):
            pattern += _STATUS if at == status_at else _TIME
            pattern += re.escape(after) if at < last else ""
        else:
            pattern += _skip(after, spaces=1 if name == dialect.date else name.count(" "))
    return LineFormat(_compile(pattern), dialect.time_units_ms[time], time_at < status_at)


def _unescaped(template: str) -> str:
    """As copied from the server's configuration, where quotes and tabs are escaped."""
    return template.strip().replace('\\"', '"').replace("\\t", "\t")


def _skip(after: str, spaces: int) -> str:
    """A field of no interest that is known to hold some spaces, and the text after it."""
    if after.startswith('"'):
        return _QUOTED + re.escape(after)
    words = r"[^ \n]*+ " * spaces
    return words + (_WORD_OR_LIST + " " if after == " " else f"(?>.*?{re.escape(after)})")


def _compile(pattern: str) -> re.Pattern[bytes]:
    return re.compile(f"^{pattern}".encode(), re.MULTILINE)
