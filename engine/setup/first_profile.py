"""Writes a commented profile for the VMs that a host runs now."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

from pydantic import ValidationError

from engine.errors import InputError
from engine.profile import Profile
from engine.samples import VmSample
from engine.setup.survey import Survey
from engine.text import printable

_TOP = """\
# Every key is optional. Remove a # to use one, then check the result with `vconf doctor`.

interval = "60s"  # how often the agent decides
# mode = "advise"  # watch, advise or auto; a choice made in the console wins
# on_alert = ["logger", "-t", "vconf"]  # run for each alert
"""
_PROBE = """\
# A probe gives {name}'s throughput and response time; without one its score is estimated.
# kind is "prometheus", "nginx", "apache" or "command": see docs/probes.md.
# [vm.{key}.probe]
# kind = "prometheus"
# url = "http://HOST:8000/metrics"
# metric = "http_request_duration_seconds"
# percentile = 95  # without it, the mean"""


def toml_string(text: str) -> str:
    def escaped(char: str) -> str:
        if char in '"\\':
            return f"\\{char}"
        return char if char.isprintable() else f"\\U{ord(char):08x}"

    return f'"{"".join(map(escaped, text))}"'


def toml_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else toml_string(name)


def profile_for_ssh(destination: str) -> Profile:
    try:
        return Profile.model_validate({"host": {"ssh": destination}})
    except ValidationError as error:
        raise InputError("--ssh: expected user@host or ssh://user@host:port") from error


def profile_text(survey: Survey, source: Profile) -> str:
    """Of `source` it keeps the [host] table and `managed = false`. The rest is commented out."""
    lines = [f"# {printable(survey.title)}.", _TOP, *_host_table(survey, source)]
    for number, vm in enumerate(survey.guests):
        lines += ["", *_vm_table(vm, source.settings_for(vm.name).managed)]
        if number == 0 and survey.kind != "simulated":
            lines += ["", _PROBE.format(name=printable(vm.name), key=toml_key(vm.name))]
    if not survey.guests:
        lines += [
            "",
            "# No guest is running. Add a table for each:",
            "# [vm.web]",
            "# sla_ms = 250",
        ]
    return "\n".join(lines) + "\n"


def save_profile(text: str, path: Path) -> None:
    """Never over an existing file. Owner-only, since a probe's URL may come to hold a password."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; choose another file with --out") from error
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        path.unlink()  # half a profile would be read as a whole one
        raise InputError(f"{path}: {error.strerror}") from error


def _host_table(survey: Survey, source: Profile) -> Iterator[str]:
    yield "[host]"
    yield f"kind = {toml_string(survey.kind)}"
    given = source.host.model_dump(by_alias=True, exclude_defaults=True, exclude={"kind"})
    for key, value in given.items():
        yield f"{key} = {_toml_value(value)}"
    if survey.kind == "plugin":
        yield "# The command starts in this file's folder."
    if source.host.reserve_memory_mib is None:
        yield "# reserve_memory_mib = 2048  # never handed to a VM; by default 5% of the host's"


def _toml_value(value: object) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_toml_value, value))}]"
    return repr(value) if isinstance(value, int | float) else toml_string(str(value))


def _vm_table(vm: VmSample, managed: bool) -> Iterator[str]:
    used_mib = vm.used_memory_mib
    use = "its use is not reported" if used_mib is None else f"{used_mib:.0f} in use"
    floor_mib = min(256 * math.ceil(max(used_mib or vm.memory_mib / 2, 512) / 256), vm.memory_mib)
    yield f"[vm.{toml_key(vm.name)}]"
    yield (
        f"# Found with {vm.memory_mib} of at most {vm.max_memory_mib} MiB ({use}), "
        f"and {vm.vcpus} of {vm.max_vcpus} vCPUs."
    )
    yield "# sla_ms = 250  # the response time to keep under"
    yield f"# min_memory_mib = {max(floor_mib, 128)}  # agents never go below it; by default 512"
    yield f"{'# ' if managed else ''}managed = false  # shown, never changed"
