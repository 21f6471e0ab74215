"""Memory figures from inside Xen guests: vconf's own reporter, or xe-guest-utilities."""

import re
from dataclasses import dataclass
from pathlib import Path

from engine.hosts.xen.xenstore import REPORT, XE_AVAILABLE, XE_UPDATED, DomainKeys, whole_number

GUEST_FILES = Path(__file__).parent / "guest"
REPORTER_PERIOD_S = 2.0
REPORTER_STALE_S = 30.0
XE_STALE_S = 300.0  # it writes every 120 s

_REPORT = re.compile(r"1 [0-9.]{1,20} ([0-9]{1,18}) ([0-9]{1,18}) ([01])(?: .*)?")


@dataclass(frozen=True, slots=True)
class Report:
    text: str  # differs from one report to the next
    available_mib: float
    swap_in_mib: float | None
    has_balloon: bool
    from_reporter: bool  # which also onlines added vCPUs

    @property
    def stale_after_s(self) -> float:
        return REPORTER_STALE_S if self.from_reporter else XE_STALE_S


def reporter_report(keys: DomainKeys) -> Report | None:
    if not (match := _REPORT.fullmatch(keys.get(REPORT) or "")):
        return None
    return Report(match[0], int(match[1]) / 1024, int(match[2]) / 1024, match[3] == "1", True)


def xe_report(keys: DomainKeys) -> Report | None:
    if (available_kib := whole_number(keys.get(XE_AVAILABLE))) is None:
        return None
    has_balloon = keys.get("control/feature-balloon") == "1"
    text = f"{available_kib} {keys.get(XE_UPDATED)}"
    return Report(text, available_kib / 1024, None, has_balloon, False)


@dataclass(frozen=True, slots=True)
class FreshReport:
    report: Report
    age_s: float  # at most
    held_mib: int  # by the guest when it wrote the report, at most

    def available_mib(self, held_now_mib: int) -> float:
        """A guest that reported 600 of 1024 free, and now holds 768, has 344."""
        return max(0.0, self.report.available_mib + held_now_mib - self.held_mib)


class ReportAge:
    """Dates one guest's reports. They carry no time to trust, and outlive their writer.

    A report that differs from the one at the previous look was written between the two looks.
    """

    def __init__(self) -> None:
        self._text: str | None = None
        self._previous_look: tuple[float, int] | None = None  # when it began, and the memory held
        self._written: tuple[float, float, int] | None = None  # after, before, and the memory held

    def look(
        self, report: Report | None, began_s: float, now_s: float, held_mib: int
    ) -> FreshReport | None:
        text = report.text if report else None
        # A key that has only now been found may have been there for long.
        if text is None or self._text is None or self._previous_look is None:
            self._written = None
        elif text != self._text:
            after_s, held_then_mib = self._previous_look
            self._written = (after_s, now_s, max(held_then_mib, held_mib))
        self._text, self._previous_look = text, (began_s, held_mib)
        if report is None or self._written is None:
            return None
        after_s, before_s, held_then_mib = self._written
        if now_s - before_s > report.stale_after_s:
            return None
        return FreshReport(report, now_s - after_s, held_then_mib)


def install_script() -> str:
    """A shell script that installs and starts the reporter in a guest with systemd."""
    program = (GUEST_FILES / "vconf-reporter").read_text()
    unit = (GUEST_FILES / "vconf-reporter.service").read_text()
    return f"""#!/bin/sh
# Installs vconf's reporter. Run it as root inside a Xen guest.
set -eu
command -v xenstore-write >/dev/null || {{
    echo "xenstore-write is missing; install it first (on Debian: apt install xenstore-utils)" >&2
    exit 1
}}
install -D -m 755 /dev/stdin "${{DESTDIR:-}}/usr/local/sbin/vconf-reporter" <<'END'
{program}END
install -D -m 644 /dev/stdin "${{DESTDIR:-}}/etc/systemd/system/vconf-reporter.service" <<'END'
{unit}END
systemctl daemon-reload
systemctl enable vconf-reporter
systemctl restart vconf-reporter
"""
