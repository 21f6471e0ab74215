"""The admin's commands that change a VM or its pins."""

from collections.abc import Iterator
from dataclasses import replace

from engine.actuator import Actuator, Order
from engine.changes import Actor, Change, Pin, Proposal, change_to_undo
from engine.commands import PinVm, Reply, SetSize, Undo, UnpinVm
from engine.containment import ContainedAgent
from engine.guard import Guard
from engine.ledger import drift
from engine.limits import Authority
from engine.records import VmRecord
from engine.samples import Resource, Role, VmSample
from engine.settings import suggestion
from engine.store.state import StoreError
from engine.watcher import Watcher


def summarise(changes: list[Change]) -> Reply:
    lines = [
        f"{each.vm}: {each.resource.label} {each.old} -> {each.new}"
        + (" requested" if each.applied else f" refused: {each.refusal}")
        for each in changes
    ]
    return Reply(all(each.applied for each in changes), "; ".join(lines))


class Overrides:
    """Each method expects a fresh sample, so that it starts from the host's true sizes."""

    def __init__(self, watcher: Watcher, actuator: Actuator, agent: ContainedAgent) -> None:
        self._watcher, self._actuator, self._agent = watcher, actuator, agent

    async def set_size(self, command: SetSize, reason: str = "set by the admin") -> Reply:
        guard = self._watcher.guard()
        if command.vm not in guard.vms:
            return self._no_such_vm(command.vm)
        proposal = Proposal(command.vm, command.resource, command.value, reason)
        pin = self._pin(command.pin_s)
        order = Order(proposal, Actor.ADMIN, Authority.ADMIN, command.confirmed, pin)
        refusal = self._actuator.refusal(guard, order)
        if refusal and not refusal.confirmable:
            return Reply(False, f"{command.vm}: {refusal.reason}")
        predicted = self._agent.predict(command.vm, command.resource, command.value)
        if refusal:
            return Reply(False, f"{command.vm}: {refusal.reason}", True, predicted)
        if command.preview:
            return Reply(True, "within the limits", predicted=predicted)
        order = replace(order, proposal=replace(proposal, predicted=predicted))
        return summarise(await self._actuator.apply(guard, [order]))

    def change_pins(self, command: PinVm | UnpinVm) -> Reply:
        record = self._watcher.ledger.records.get(command.vm)
        if record is None:
            return self._no_such_vm(command.vm)
        resources = [command.resource] if command.resource else list(Resource)
        earlier = record.pins
        record.pins = {each: pin for each, pin in earlier.items() if each not in resources}
        if isinstance(command, PinVm):
            record.pins |= dict.fromkeys(resources, self._pin(command.pin_s))
        try:
            self._watcher.save({})
        except StoreError as error:
            record.pins = earlier
            return Reply(False, str(error))
        outcome = "pinned" if isinstance(command, PinVm) else "released"
        return Reply(True, f"{command.vm}: {', '.join(each.label for each in resources)} {outcome}")

    async def undo(self, command: Undo) -> Reply:
        if (change := change_to_undo(self._watcher.recent_changes, command.vm)) is None:
            return Reply(False, "there is no change to undo")
        back = SetSize(change.vm, change.resource, change.old, confirmed=command.confirmed)
        return await self.set_size(back, "undone by the admin")

    async def accept(self, advice: list[Change]) -> Reply:
        guard = self._watcher.guard()
        if any(not _still_holds(guard, each) for each in advice):
            return Reply(False, "the VMs have changed since this advice; wait for the next step")
        orders = [
            Order(
                Proposal(each.vm, each.resource, each.new, each.reason, each.predicted), Actor.ADMIN
            )
            for each in advice
        ]
        return summarise(await self._actuator.apply(guard, orders))

    async def restore(self, confirmed: bool) -> Reply:
        watcher, guard = self._watcher, self._watcher.guard()
        orders = [
            Order(proposal, Actor.ADMIN, Authority.RESTORE, confirmed)
            for vm in watcher.sample.vms
            if vm.role is Role.GUEST and watcher.profile.settings_for(vm.name).managed
            for proposal in _way_back(vm, watcher.ledger.records[vm.name])
        ]
        if not orders:
            return Reply(True, "every VM has its found size")
        doubts = [
            f"{order.proposal.vm}: {refusal.reason}"
            for order in orders
            if (refusal := self._actuator.refusal(guard, order, False)) and refusal.confirmable
        ]
        if doubts:
            return Reply(False, "; ".join(dict.fromkeys(doubts)), needs_confirmation=True)
        return summarise(await self._actuator.apply(guard, orders))

    def _pin(self, pin_s: float | None) -> Pin:
        return Pin(Actor.ADMIN, None if pin_s is None else self._watcher.now_s + pin_s)

    def _no_such_vm(self, name: str) -> Reply:
        names = [vm.name for vm in self._watcher.sample.vms]
        return Reply(False, f"no VM is called {name!r}; {suggestion(name, names)}")


def _way_back(vm: VmSample, record: VmRecord) -> Iterator[Proposal]:
    for resource, found in record.found.items():
        size, request = vm.size(resource), record.requests.get(resource)
        if request:
            is_back = size == found == request.value
        else:  # a guest settles a little away from its target
            settled = resource is Resource.MEMORY and found == record.asked_mib
            is_back = settled or size == found or record.expected.get(resource) == (found, found)
        if size is not None and not is_back:
            yield Proposal(vm.name, resource, found, "restored")


def _still_holds(guard: Guard, advice: Change) -> bool:
    vm = guard.vms.get(advice.vm)
    size = vm.sample.size(advice.resource) if vm else None
    return size is not None and abs(size - advice.old) <= drift(advice.resource)
