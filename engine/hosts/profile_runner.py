"""Runs the commands that a profile gives for probes and meters."""

import math
from collections.abc import Sequence
from pathlib import Path

from engine.hosts.runner import Runner


class ProfileRunner(Runner):
    """Runs in the profile's folder, and never quotes arguments, which may hold secrets."""

    def __init__(self, folder: Path) -> None:
        super().__init__(timeout_s=math.inf)  # the caller's own deadline applies
        self._folder = folder

    def _command(self, argv: Sequence[str], timeout_s: float | None) -> list[str]:
        return ["/bin/sh", "-c", 'cd "$1" && shift && exec "$@"', "sh", str(self._folder), *argv]

    def _describe(self, argv: Sequence[str]) -> str:
        return f"`{argv[0]}`"
