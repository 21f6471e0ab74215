"""Snapshots to draw and store, and a controller that only takes notes."""

from dataclasses import replace

import anyio

from engine.changes import Actor, Alternative, Change, Effect, Explanation
from engine.commands import Reply
from engine.modes import Mode
from engine.power.estimate import PowerEstimate, VmPower
from engine.reward import Basis, Score
from engine.samples import Resource, Role, VmState
from engine.snapshot import Snapshot, StepReport, VmView
from engine.store.history import HistoryWriter
from engine.store.settings import HistorySettings

START_S = 1_800_000_000.0
AWKWARD_NAMES = ["web[/old]", "=1+1", "a\x1b[31m\x1b]0;x\x07b", "数据库服务器", "x" * 96 + "-end"]
EXPLANATION = Explanation(
    "held still: no move is worth its risk",
    (Alternative("hold", 0.912), Alternative("vCPUs 2 -> 3", 0.874, Effect(95.0, 410.0))),
    predicted=Effect(110.0, 400.0),
    actual=Effect(121.0, 398.0),
)


def vm(name, **changes):
    usual = VmView(
        name=name,
        role=Role.GUEST,
        state=VmState.RUNNING,
        memory_mib=1024,
        max_memory_mib=4096,
        used_memory_mib=600.0,
        vcpus=2,
        max_vcpus=4,
        cpu_use=1.2,
        weight=256,
        throughput=400.0,
        response_ms=120.0,
        sla_ms=250.0,
        score=Score(Basis.MEASURED, 0.9, 0.0),
        explanation=EXPLANATION,
    )
    return replace(usual, **changes)


def change(name="web", time_s=START_S, **changes):
    reason, predicted = "reads per request doubled", Effect(90.0, 420.0)
    usual = Change(
        time_s, name, Resource.MEMORY, 768, 1024, Actor.AGENT, reason, True, None, predicted
    )
    return replace(usual, **changes)


def snapshot(*vms, **changes):
    vms = vms or (vm("db"), vm("mail"), vm("web"))
    shares = {each.name: VmPower(20.0, {"cpu": 18.0, "disk": 2.0}, 1.25) for each in vms}
    usual = Snapshot(
        time_s=START_S,
        step=1,
        host_label="Xen 4.17 on alpha",
        simulated=False,
        virtual_clock=False,
        mode=Mode.ADVISE,
        agent="vconf",
        paused=False,
        next_step_in_s=42.0,
        cpus=8,
        cpu_use=3.6,
        memory_mib=8192,
        free_memory_mib=2048,
        reward=0.9,
        power=PowerEstimate(100.0 + 20 * len(vms), 95.0, 5.0, shares, False, "generic model"),
        vms=vms,
    )
    return replace(usual, **changes)


def write_history(path, snapshots, interval_s=60.0, **settings):
    """Each snapshot is one step. Returns the closed writer."""
    writer = None
    for each in snapshots:
        start = replace(each, time_s=each.time_s - interval_s, recent_changes=())
        writer = writer or HistoryWriter(path, HistorySettings(**settings), interval_s, start)
        writer.record_step(StepReport(each, (), 1.0))
    writer.close()
    return writer


def minutes(count, *vms, start_s=START_S, **changes):
    return [snapshot(*vms, time_s=start_s + 60 * n, step=n + 1, **changes) for n in range(count)]


class NoteTaker:
    """A `Connection`."""

    def __init__(self, first):
        self.latest, self.commands = first, []
        self.answer = lambda command: Reply(True, "done", predicted=Effect(77.0, 444.0))
        self._published = anyio.Event()

    @property
    def writes(self):
        return [each for each in self.commands if not getattr(each, "preview", False)]

    def publish(self, later):
        self.latest = later
        self._published.set()
        self._published = anyio.Event()

    async def snapshots(self):
        while True:
            published = self._published
            yield self.latest
            await published.wait()

    async def send(self, command):
        self.commands.append(command)
        return self.answer(command)
