"""The xenstore keys that vconf reads. Those under data/ and control/ are the guest's to write."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from engine.hosts.xen.xl import Domain

LIST_COMMAND = ("xenstore-ls", "-f", "/")

REPORT = "data/vconf"
XE_AVAILABLE = "data/meminfo_free"  # MemAvailable, despite its name
XE_UPDATED = "data/updated"
_CHANGING = ("memory/target", REPORT, XE_AVAILABLE, XE_UPDATED)

_ENTRY = re.compile(r'^(/\S+) = "(.*)"$', re.MULTILINE)


def parse_listing(output: str) -> dict[str, str]:
    """Values by path. The tool escapes line breaks, so no value can pose as another key."""
    return dict(_ENTRY.findall(output))


def whole_number(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch(r"[0-9]{1,18}", text) else None


@dataclass(frozen=True, slots=True)
class DomainKeys:
    store: Mapping[str, str]
    domain: Domain

    def get(self, key: str) -> str | None:
        return self.store.get(self._path(key))

    def mib(self, key: str) -> int | None:
        kib = whole_number(self.get(key))
        return None if kib is None else kib // 1024

    @property
    def changing_paths(self) -> list[str]:
        """Only keys that exist: `xenstore-read` stops at the first that does not."""
        return [self._path(key) for key in _CHANGING if self.get(key) is not None]

    @property
    def is_hvm(self) -> bool:
        kind = self.store.get(f"/libxl/{self.domain.domid}/type")
        return kind == "hvm" if kind else self.get("hvmloader") is not None

    @property
    def start_time(self) -> str:
        """Seconds since the epoch by dom0's clock, with a fraction; empty for dom0."""
        return self.store.get(f"/vm/{self.domain.uuid}/start_time", "")

    @property
    def target_mib(self) -> int | None:
        """As `xl mem-set` takes it: the stored target leaves out an HVM guest's video memory."""
        target_kib = whole_number(self.get("memory/target"))
        video_kib = whole_number(self.get("memory/videoram")) or 0
        return None if target_kib is None else (target_kib + video_kib) // 1024

    def _path(self, key: str) -> str:
        return f"/local/domain/{self.domain.domid}/{key}"
