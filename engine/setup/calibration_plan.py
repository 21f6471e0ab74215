"""What "ample resources" are for one VM: the most that the guard allows and that can be undone."""

from dataclasses import dataclass

from engine.commands import Connection, SetSize, latest_snapshot
from engine.errors import InputError, VconfError
from engine.ledger import DRIFT_MIB
from engine.modes import Mode
from engine.profile import Profile
from engine.samples import Resource, VmSample, VmState
from engine.settings import suggestion
from engine.setup.survey import Survey
from engine.snapshot import Snapshot, VmView

WEIGHT_LEAD = 4  # times the heaviest guest's: nearly first call on the CPUs, and nobody starves


@dataclass(frozen=True, slots=True)
class Raise:
    resource: Resource
    old: int
    new: int


@dataclass(frozen=True, slots=True)
class CalibrationPlan:
    vm: str
    raises: tuple[Raise, ...]
    kept: dict[Resource, str]  # not raised, and why
    used_memory_mib: float | None


def view_of(snapshot: Snapshot, name: str) -> VmView:
    for vm in snapshot.vms:
        if vm.name == name:
            return vm
    raise VconfError(f"{name} has gone")


def guest_to_calibrate(survey: Survey, profile: Profile, name: str) -> VmSample:
    guests = {vm.name: vm for vm in survey.guests}
    if name not in guests:
        hint = suggestion(name, list(guests)) if guests else "none is running"
        raise InputError(f"no guest is called {name!r}; {hint}")
    vm = guests[name]
    if vm.state is not VmState.RUNNING:
        raise VconfError(f"{name} is {vm.state}")
    if not profile.settings_for(name).managed:
        raise InputError(f"{name} has managed = false in the profile")
    # A virtual clock may not have moved yet.
    if vm.throughput is None and not survey.sample.virtual_clock:
        cause = survey.probe_problems.get(name, "it needs a probe; see docs/probes.md")
        raise VconfError(f"the throughput of {name} is unknown: {cause}")
    return vm


async def plan_calibration(connection: Connection, vm: VmSample) -> CalibrationPlan:
    """Writes nothing."""
    snapshot = await latest_snapshot(connection)
    if snapshot.mode is Mode.WATCH:
        raise VconfError("vconf is in watch mode, which never writes; switch to advise first")
    view = view_of(snapshot, vm.name)
    heaviest = max(each.weight or 0 for each in snapshot.vms if each.role is view.role)
    ceilings = {
        Resource.MEMORY: view.max_memory_mib,
        Resource.VCPUS: view.max_vcpus,
        Resource.WEIGHT: WEIGHT_LEAD * heaviest,
    }
    raises, kept = [], {}
    for resource, ceiling in ceilings.items():
        old = view.size(resource)
        if reason := _reason_to_keep(vm, view, resource):
            kept[resource] = reason
            continue
        target_mib = vm.target_memory_mib if resource is Resource.MEMORY else None
        if target_mib is not None and abs(target_mib - old) <= DRIFT_MIB:
            old = target_mib  # a balloon settles near its target, and the target is what goes back
        new, refusal = await _most_allowed(connection, vm.name, resource, old, ceiling)
        if new > old:
            raises.append(Raise(resource, old, new))
        else:
            kept[resource] = refusal.removeprefix(f"{vm.name}: ")
    return CalibrationPlan(vm.name, tuple(raises), kept, vm.used_memory_mib)


def _reason_to_keep(vm: VmSample, view: VmView, resource: Resource) -> str | None:
    if resource in view.fixed:
        return view.fixed[resource]
    if resource in view.pins:
        return "it is pinned"
    if resource in view.pending:
        return "its last change is not confirmed yet"
    if resource is Resource.MEMORY and vm.used_memory_mib is None:
        return "the guest does not report its use, so more could not safely be taken back"
    return vm.obstacles.vcpu_remove if resource is Resource.VCPUS else None


async def _most_allowed(
    connection: Connection, name: str, resource: Resource, allowed: int, ceiling: int
) -> tuple[int, str]:
    """Bisects the guard's verdicts. Also gives its reason against any more."""
    refusal = "it is at its maximum"
    while allowed < ceiling:
        value = (allowed + ceiling + 1) // 2
        reply = await connection.send(SetSize(name, resource, value, preview=True))
        if reply.ok:
            allowed = value
        else:
            ceiling, refusal = value - 1, reply.message
    return allowed, refusal
