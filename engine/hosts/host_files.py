"""Small text files of the hypervisor's machine, read alike here and over ssh."""

import hashlib
from collections.abc import Mapping

MACHINE_ID = "/etc/machine-id"
HOSTNAME = "/proc/sys/kernel/hostname"


def files_command(*paths: str) -> list[str]:
    return ["sh", "-c", 'grep -sH "" "$@"; true', "sh", *paths]


def parse_files(output: str) -> dict[str, str]:
    """Text by path. A missing or empty file is left out."""
    lines: dict[str, list[str]] = {}
    for row in output.split("\n"):
        path, colon, line = row.partition(":")
        if colon:
            lines.setdefault(path, []).append(line)
    return {path: "\n".join(content) for path, content in lines.items()}


def machine_identity(kind: str, files: Mapping[str, str]) -> str:
    """The name counts too, since machines cloned from one image share a machine id."""
    machine = f"{files.get(MACHINE_ID)} {files.get(HOSTNAME)}"
    return f"{kind}-{hashlib.sha256(machine.encode()).hexdigest()[:16]}"
