"""CPU time of the control core for each step and each sample, with an agent that does nothing."""

import os
import time

import anyio

from engine.agents.static import StaticAgent
from engine.controller import Controller, Services
from engine.hosts.interface import Host
from engine.modes import Mode
from engine.profile import Profile
from engine.samples import Counter, HostSample, VmSample
from engine.store.state import StateStore
from engine.watcher import Watcher

ROUNDS = 30


class CannedHost(Host):
    """Its samples are made beforehand, so that they cost nothing."""

    label = identity = "canned"

    def __init__(self, count):
        self._samples = iter([self._sample(count, 60.0 * step) for step in range(2 * ROUNDS + 1)])

    def _sample(self, count, time_s):
        counters = dict.fromkeys(Counter, time_s / 2) | {Counter.SWAP_IN: 0.0}
        figures = {"available_memory_mib": 900, "throughput": 100, "response_ms": 20}
        vms = tuple(
            VmSample(str(index), f"vm{index}", 2048, 4096, 2, 4, 256, counters, **figures)
            for index in range(count)
        )
        return HostSample(time_s, count, 4096 * count, 2048 * count, vms, virtual_clock=True)

    async def observe(self):
        return next(self._samples)

    async def advance(self, seconds):
        pass

    async def set(self, vm, resource, value):
        raise AssertionError("the static agent asks for nothing")

    def lock(self, socket_path):
        raise AssertionError("no session is opened")


async def measure(count):
    watcher = Watcher(Profile(), CannedHost(count), StateStore(None))
    await watcher.start()
    controller = Controller(watcher, StaticAgent(), "static", Mode.AUTO, Services())
    started_s = time.process_time()
    await controller.run(ROUNDS)
    stepped_s = time.process_time()
    for _ in range(ROUNDS):
        watcher.timeline.note_virtual_wait(60)
        await watcher.refresh()
        controller._publish()
        controller.snapshot()
    spans_s = stepped_s - started_s, time.process_time() - stepped_s
    step_ms, sample_ms = (1000 * each / ROUNDS for each in spans_s)
    print(f"{count:5} VMs: {step_ms:6.1f} ms a step, {sample_ms:6.1f} ms a sample that is shown")


if __name__ == "__main__":
    for vm_count in (20, 200, 2000):
        anyio.run(measure, vm_count)
    print(f"load average {os.getloadavg()[0]:.1f}")
