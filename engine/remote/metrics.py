"""The Prometheus endpoint. It only reads, and opens only if the profile has [metrics]."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, suppress
from functools import partial

import anyio
from anyio.abc import SocketStream
from anyio.streams.buffered import BufferedByteReceiveStream
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from engine.errors import VconfError
from engine.modes import Mode
from engine.power.estimate import JOULES_PER_KWH
from engine.remote.protocol import HUNG_UP
from engine.snapshot import Snapshot, VmView
from engine.store.figures import is_late, vm_watts
from engine.store.settings import MetricsSettings
from engine.text import printable

MAX_REQUEST_BYTES = 16 * 1024
MAX_CLIENTS = 16
CLIENT_TIMEOUT_S = 10.0
MIB = 2**20


def _times(value: float | None, factor: float) -> float | None:
    return None if value is None else value * factor


_VM_GAUGES: dict[str, tuple[str, Callable[[VmView], float | None]]] = {
    "memory_bytes": ("Memory held", lambda vm: vm.memory_mib * MIB),
    "memory_used_bytes": ("Memory in use", lambda vm: _times(vm.used_memory_mib, MIB)),
    "vcpus": ("vCPUs online", lambda vm: vm.vcpus),
    "cpus_used": ("CPU use, in CPUs", lambda vm: vm.cpu_use),
    "weight": ("Scheduler weight", lambda vm: vm.weight),
    "requests_per_second": ("Throughput", lambda vm: vm.throughput),
    "response_seconds": ("Response time", lambda vm: _times(vm.response_ms, 1e-3)),
    "sla_seconds": ("The SLA on response time", lambda vm: _times(vm.sla_ms, 1e-3)),
    "late": ("1 while over its SLA or silent", is_late),
    "score": ("Throughput over reference, less the penalty", lambda vm: vm.score.value),
    "penalty": ("Response time over SLA while late", lambda vm: vm.score.penalty),
    "pinned_resources": ("Resources that are pinned", lambda vm: len(vm.pins)),
    "pending_changes": ("Changes not yet confirmed", lambda vm: len(vm.pending)),
}


def _family(
    name: str, meaning: str, values: list[tuple[dict[str, str], float | None]], kind: str = "gauge"
) -> Metric:
    family = Metric(f"vconf_{name}", f"{meaning}.", kind)
    for labels, value in values:
        if value is not None:  # unknown is absent, never 0
            family.add_sample(family.name + "_total" * (kind == "counter"), labels, value)
    return family


class _SnapshotCollector(Collector):
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def collect(self) -> Iterator[Metric]:
        now = self._snapshot
        about = {
            "host": now.host_label,
            "agent": now.agent,
            "simulated": str(now.simulated).lower(),
        }
        yield _family("info", "The host and the agent", [(about, 1)])
        yield _family("mode", "1 for the mode", [({"mode": m}, m is now.mode) for m in Mode])
        yield _family("steps", "Steps in this run", [({}, now.step)], "counter")
        yield _family("paused", "1 while the agent is paused", [({}, now.paused)])
        yield _family("alerts", "Alerts that hold", [({}, len(now.alerts))])
        yield _family("host_up", "0 if the last observation failed", [({}, now.error is None)])
        if now.error is None:
            yield from self._host()
            yield from self._vms()

    def _host(self) -> Iterator[Metric]:
        now, power = self._snapshot, self._snapshot.power
        for name, meaning, value in (
            ("reward", "The geometric mean of the scores", now.reward),
            ("host_cpus", "Physical CPUs", now.cpus),
            ("host_cpus_used", "CPU use, in CPUs", now.cpu_use),
            ("host_memory_bytes", "Memory", now.memory_mib * MIB),
            ("host_memory_free_bytes", "Memory that no VM holds", now.free_memory_mib * MIB),
            ("host_watts", "Estimated power", power.watts if power else None),
            ("host_idle_watts", "Its idle part", power.idle_watts if power else None),
            ("host_measured_watts", "The meter's reading", power.measured_watts if power else None),
            ("power_calibrated", "1 if fitted to this host", power.calibrated if power else None),
        ):
            yield _family(name, meaning, [({}, value)])

    def _vms(self) -> Iterator[Metric]:
        now = self._snapshot
        vms = [({"vm": printable(vm.name)}, vm) for vm in now.vms]
        for name, (meaning, read) in _VM_GAUGES.items():
            yield _family(f"vm_{name}", meaning, [(labels, read(vm)) for labels, vm in vms])
        yield _family("vm_watts", "Estimated power", [(at, vm_watts(now, vm)) for at, vm in vms])
        shares = now.power.vms.items() if now.power else ()
        joules = [
            ({"vm": printable(vm)}, _times(share.energy_kwh, JOULES_PER_KWH))
            for vm, share in shares
        ]
        yield _family("vm_energy_joules", "Estimated energy", joules, "counter")


def exposition(snapshot: Snapshot) -> bytes:
    registry = CollectorRegistry()
    registry.register(_SnapshotCollector(snapshot))
    return generate_latest(registry)


@asynccontextmanager
async def serve_metrics(
    settings: MetricsSettings, latest: Callable[[], Snapshot]
) -> AsyncIterator[None]:
    """prometheus_client's own server gives each client a thread and no deadline."""
    try:
        listener = await anyio.create_tcp_listener(
            local_host=str(settings.address), local_port=settings.port
        )
    except OSError as error:
        where = f"{settings.address} port {settings.port}"
        raise VconfError(f"metrics: cannot listen on {where}: {error.strerror}") from error
    async with listener, anyio.create_task_group() as tasks:
        tasks.start_soon(listener.serve, partial(_scrape, latest, anyio.Semaphore(MAX_CLIENTS)))
        yield
        tasks.cancel_scope.cancel()


async def _scrape(
    latest: Callable[[], Snapshot], seats: anyio.Semaphore, client: SocketStream
) -> None:
    async with client:
        if seats.value == 0:
            return
        with suppress(*HUNG_UP, anyio.DelimiterNotFound), anyio.move_on_after(CLIENT_TIMEOUT_S):
            async with seats:
                stream = BufferedByteReceiveStream(client)
                request = await stream.receive_until(b"\r\n\r\n", MAX_REQUEST_BYTES)
                found = request.startswith((b"GET /metrics ", b"GET /metrics?"))
                body = exposition(latest()) if found else b"GET /metrics\n"
                head = (
                    f"HTTP/1.1 {'200 OK' if found else '404 Not Found'}\r\n"
                    "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
                    f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n"
                )
                await client.send(head.encode() + body)
