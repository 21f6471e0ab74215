"""Measures a VM's reference throughput as the VCONF paper does: with ample resources.

Every write is an admin's command to the controller, so it passes the guard and the journal.
"""

import math
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import pairwise
from pathlib import Path

import anyio

from engine.changes import Pin
from engine.commands import Command, Connection, PinVm, SetSize, UnpinVm, latest_snapshot
from engine.errors import VconfError
from engine.guard import USE_MARGIN
from engine.ledger import DRIFT_MIB, drift
from engine.profile import Profile
from engine.remote.serving import ServedController, connect_without_agent
from engine.samples import Resource
from engine.setup.calibration_plan import (
    CalibrationPlan,
    Raise,
    guest_to_calibrate,
    plan_calibration,
    view_of,
)
from engine.setup.survey import survey_host
from engine.snapshot import Snapshot, VmView
from engine.tasks import in_background

FEWEST_STEPS = 3  # the first began before the change, and a reference must last for two
PATIENCE_S = 20.0  # for a memory report, or for the guest to comply
_CONTROLLER_SILENCE_S = 60.0
_REQUESTS = 3
_PIN_SLACK_S = 600.0


async def make_plan(profile: Profile, state_dir: Path | None, name: str) -> CalibrationPlan:
    vm = guest_to_calibrate(await survey_host(profile), profile, name)
    async with connect_without_agent(profile, state_dir) as connection:
        return await plan_calibration(connection, vm)


@asynccontextmanager
async def stepping_controller(
    profile: Profile, state_dir: Path | None
) -> AsyncIterator[Connection]:
    async with connect_without_agent(profile, state_dir) as connection, AsyncExitStack() as stack:
        if isinstance(connection, ServedController):
            await stack.enter_async_context(in_background(connection.run))
        yield connection


def steps_for(duration_s: float, interval_s: float) -> int:
    return max(math.ceil(duration_s / interval_s), FEWEST_STEPS)


def reference_throughput(intervals: Sequence[VmView]) -> float:
    """The best that lasted two intervals within the SLA: 500, 900, 700, 750 give 700."""
    timely = [0.0 if vm.score.penalty else vm.throughput or 0.0 for vm in intervals]
    if best := max(map(min, pairwise(timely)), default=0.0):
        return best
    if any(vm.score.penalty for vm in intervals):
        raise VconfError("it missed its SLA even so; lower the load or raise sla_ms, and try again")
    raise VconfError("no steady requests were measured; put it under its peak load, and try again")


class Calibration:
    def __init__(
        self, connection: Connection, plan: CalibrationPlan, say: Callable[[str], None]
    ) -> None:
        self._connection, self._plan, self._say = connection, plan, say
        self.restored = True  # False once something could not be put back
        self._raised: dict[Resource, Raise] = {}
        self._own_pins: dict[Resource, Pin | None] = {}

    async def run(self, steps: int, interval_s: float) -> float:
        """The reference throughput. Sizes and pins go back however it ends, even if cancelled."""
        try:
            return await self._measure(steps, interval_s)
        finally:
            with anyio.CancelScope(shield=True):
                await self._restore()

    async def _measure(self, steps: int, interval_s: float) -> float:
        # Should this process be killed, its pins run out by themselves.
        await self._give(pin_s=(steps + 1) * interval_s + _PIN_SLACK_S)
        intervals = []
        snapshot = await latest_snapshot(self._connection)
        for number in range(1, steps + 1):
            snapshot = await self._step_after(snapshot, interval_s)
            vm = view_of(snapshot, self._plan.vm)
            intervals.append(vm)
            self._say(f"{number}/{steps}: {_figures(vm)}")
        return reference_throughput(intervals[1:])

    async def _restore(self) -> None:
        for resource, own_pin in self._own_pins.items():
            try:
                vm = await self._view()
                if vm.pins.get(resource, own_pin) != own_pin:
                    self._say(f"{resource.label}: set by someone else meanwhile, and left so")
                    continue
                try:
                    if resource in self._raised:
                        await self._take_back(self._raised[resource])
                finally:
                    await self._require(UnpinVm(self._plan.vm, resource))
            except VconfError as error:
                back = f" to {self._raised[resource].old}" if resource in self._raised else ""
                self._say(f"{resource.label}: not back{back}: {error}")
                self.restored = False

    async def _give(self, pin_s: float) -> None:
        name, vm = self._plan.vm, await self._view()
        for each in self._plan.raises:
            moved = abs(vm.size(each.resource) - each.old) > drift(each.resource)
            if moved or each.resource in vm.pins:
                raise VconfError(f"{name} has changed since the plan was made; try again")
        raises = {each.resource: each for each in self._plan.raises}
        for resource in (each for each in Resource if each not in vm.pins):
            await anyio.lowlevel.checkpoint()
            # A write must not be cut off before it is known to need undoing.
            with anyio.CancelScope(shield=True):
                await self._require(PinVm(name, resource, pin_s))
                self._own_pins[resource] = (await self._view()).pins.get(resource)
                if resource in raises:
                    self._raised[resource] = raises[resource]  # one that timed out may yet land
                    try:
                        await self._require(SetSize(name, resource, raises[resource].new, pin_s))
                    finally:
                        self._own_pins[resource] = (await self._view()).pins.get(resource)

    async def _take_back(self, raised: Raise) -> None:
        resource, value = raised.resource, raised.old
        if resource is Resource.MEMORY:
            value = await self._safe_memory_mib(value)
        most = value + drift(resource)
        back = SetSize(self._plan.vm, resource, value, _PIN_SLACK_S, confirmed=True)
        for _ in range(_REQUESTS):  # a stalled balloon or unplug often yields to a second request
            await self._require(back)
            vm = await self._view_once(lambda vm: vm.size(resource) <= most)
            if vm.size(resource) <= most:
                break
        else:
            raise VconfError(f"it was requested, but the guest still has {vm.size(resource)}")
        if value > raised.old:
            raise VconfError(f"the guest has come to use more, so it keeps {value} MiB")
        self._say(f"{resource.label}: back to {value}")

    async def _safe_memory_mib(self, old_mib: int) -> int:
        """The old size, unless the guest's programs have grown out of it meanwhile."""
        vm = await self._view_once(lambda vm: vm.used_memory_mib is not None)
        if vm.memory_mib <= old_mib + DRIFT_MIB:
            return old_mib
        if vm.used_memory_mib is None:
            raise VconfError("the guest has stopped reporting its use")
        if vm.used_memory_mib <= min((self._plan.used_memory_mib or 0) + DRIFT_MIB, old_mib):
            return old_mib
        return max(old_mib, min(math.ceil(USE_MARGIN * vm.used_memory_mib), vm.memory_mib))

    async def _step_after(self, last: Snapshot, interval_s: float) -> Snapshot:
        with anyio.move_on_after(3 * interval_s + _CONTROLLER_SILENCE_S):
            async for snapshot in self._connection.snapshots():
                if snapshot.step != last.step and not snapshot.error:
                    return snapshot
        raise VconfError("the controller has stopped measuring")

    async def _view(self) -> VmView:
        with anyio.move_on_after(_CONTROLLER_SILENCE_S):
            return view_of(await latest_snapshot(self._connection), self._plan.vm)
        raise VconfError("the controller does not answer")

    async def _view_once(self, condition: Callable[[VmView], bool]) -> VmView:
        """The VM when it meets the condition, or when patience runs out."""
        with anyio.move_on_after(PATIENCE_S):
            async for snapshot in self._connection.snapshots():
                if condition(vm := view_of(snapshot, self._plan.vm)):
                    return vm
        return await self._view()

    async def _require(self, command: Command) -> None:
        reply = await self._connection.send(command)
        if not reply.ok:
            raise VconfError(reply.message)


def _figures(vm: VmView) -> str:
    if vm.throughput is None:
        return "throughput unknown"
    response = "" if vm.response_ms is None else f" in {vm.response_ms:.1f} ms"
    return f"{vm.throughput:.1f} a second{response}" + (
        ", over the SLA" if vm.score.penalty else ""
    )
