"""Runs `virsh`, with one process for all domains."""

import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass

import anyio

from engine.hosts.libvirt import stats
from engine.hosts.runner import CommandTimeoutError, Runner

LEAST_PATIENCE_S = 2.0
COMMANDS_PER_PROCESS = 1500  # Linux takes 128 KiB in one argument
UNLIMITED_QUOTA_US = 17592186044415  # as cgroup v2 reads back; v1 says -1


class Virsh:
    def __init__(self, runner: Runner, uri: str) -> None:
        self._runner = runner
        self._virsh = ("virsh", "--quiet", "--connect", uri)
        self._usual_s = runner.timeout_s / 12

    async def run(self, *arguments: str) -> str:
        return await self._runner.run([*self._virsh, *arguments])

    async def run_each(self, commands: Sequence[str]) -> list[str]:
        """Each command's output, which is empty or cut short where that command failed."""
        separator = secrets.token_hex(8)
        outputs = []
        for start in range(0, len(commands), COMMANDS_PER_PROCESS):
            batch = commands[start : start + COMMANDS_PER_PROCESS]
            output = await self.run("".join(f"{command};echo {separator};" for command in batch))
            outputs += [*output.split(separator), *[""] * len(batch)][: len(batch)]
        return [output.strip() for output in outputs]

    async def stats(self) -> list[stats.Stats]:
        """A hung QEMU hangs the first call that reaches it, which then holds that domain's lock.

        The next call finds the lock taken and passes the domain by, so give up early and retry.
        """
        end_s = anyio.current_time() + self._runner.timeout_s
        patience_s = max(LEAST_PATIENCE_S, 3 * self._usual_s)
        while True:
            began_s = anyio.current_time()
            is_last_try = end_s - began_s < 2 * patience_s
            try:
                output = await self._runner.run(
                    [*self._virsh, *stats.COMMAND], timeout_s=None if is_last_try else patience_s
                )
            except CommandTimeoutError:
                if is_last_try:
                    raise
            else:
                self._usual_s = anyio.current_time() - began_s
                return stats.parse_stats(output)


@dataclass(frozen=True, slots=True)
class Tuning:
    weight: int | None
    cap_cpus: float | None


def parse_tuning(output: str, vcpus: int) -> Tuning:
    """`virsh schedinfo`. One quota binds the whole VM, and the other each of its vCPUs."""
    values = {key: int(value) for key, value in re.findall(r"(?m)^(\w+) *: ([0-9]{1,20})$", output)}
    caps = []
    for scope, count in (("global", 1), ("vcpu", vcpus)):
        quota_us, period_us = values.get(f"{scope}_quota", 0), values.get(f"{scope}_period")
        if period_us and 0 < quota_us < UNLIMITED_QUOTA_US:
            caps.append(count * quota_us / period_us)
    return Tuning(values.get("cpu_shares") or None, min(caps, default=None))


def parse_ids(output: str) -> list[str]:
    """The first column of `virsh list`. The others cannot be told apart: both may hold spaces."""
    return re.findall(r"(?m)^ *([0-9]+) ", output)
