"""Picks one metric out of a page in the Prometheus text format."""

import math
import re
from itertools import islice
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from engine.probes.reading import ProbeError

MAX_SERIES = 20_000
_MAX_SERIES_CHARS = 8192
_LABELS = r'[ \t]*+\{(?:[^"}\n]++|"(?:[^"\\\n]++|\\.)*+")*+\}'

Labels = tuple[tuple[str, str], ...]


class Series(NamedTuple):
    name: str
    labels: Labels  # all but `le`
    bound: float | None  # a bucket's `le`


class MetricReader:
    """The library's parser is slow, so it sees only this metric's series, and each only once."""

    def __init__(self, name_pattern: str) -> None:
        self._line = re.compile(rf"\n({name_pattern}(?:{_LABELS}|(?=[ \t])))[ \t]*+(\S+)")
        self._known: dict[str, Series] = {}

    def values(self, page: str) -> dict[Series, float]:
        lines = [line.groups() for line in islice(self._line.finditer("\n" + page), MAX_SERIES + 1)]
        if len(lines) > MAX_SERIES:
            raise ProbeError(f"the metric has over {MAX_SERIES:,} series")
        try:
            known = {head: self._known.get(head) or _parse_series(head) for head, _ in lines}
            values = {known[head]: float(value) for head, value in lines}
        except (ValueError, IndexError):
            raise ProbeError("the endpoint's text is not in the Prometheus format") from None
        self._known = known
        if not all(0 <= value < math.inf for value in values.values()):
            raise ProbeError("the endpoint shows a figure that is negative or not a number")
        return values


def declared_timings(page: str) -> list[str]:
    return re.findall(r"^# TYPE (\S{1,200}) (?:histogram|summary)", page, re.MULTILINE)


def _parse_series(head: str) -> Series:
    if len(head) > _MAX_SERIES_CHARS:
        raise ProbeError("a series of the metric has over 8 KiB of labels")
    (family,) = text_string_to_metric_families(f"{head} 0")
    labels = dict(family.samples[0].labels)
    bound = float(labels.pop("le")) if "le" in labels else None
    return Series(family.samples[0].name, tuple(sorted(labels.items())), bound)
