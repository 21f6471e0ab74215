"""The one path to a write: guard, journal, request. Shrinks are confirmed before any growth."""

import copy
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import anyio

from engine.changes import Actor, Change, Pin, Proposal
from engine.errors import HostError
from engine.guard import Guard, Refusal
from engine.modes import Mode
from engine.samples import Resource
from engine.store.state import StoreError
from engine.watcher import Watcher

log = logging.getLogger("vconf")

SMALLEST_GROWTH_MIB = 32
CONFIRM_POLL_S = 0.5
LONGEST_CONFIRM_S = 15.0


@dataclass(frozen=True, slots=True)
class Order:
    proposal: Proposal
    actor: Actor
    manual: bool = False  # judged by the admin's limits; accepted advice keeps the agent's
    confirmed: bool = False
    pin: Pin | None = None


class Actuator:
    def __init__(
        self, watcher: Watcher, mode: Callable[[], Mode], on_progress: Callable[[], None]
    ) -> None:
        self._watcher, self._mode, self._on_progress = watcher, mode, on_progress

    def refusal(self, guard: Guard, order: Order) -> Refusal | None:
        proposal, mode = order.proposal, self._mode()
        if mode is Mode.WATCH or (mode is Mode.ADVISE and order.actor is not Actor.ADMIN):
            return Refusal(f"vconf is in {mode} mode")
        if proposal.vm not in guard.vms:
            return Refusal("the VM has gone")
        refusal = guard.refusal(proposal.vm, proposal.resource, proposal.value, order.manual)
        return None if refusal and refusal.confirmable and order.confirmed else refusal

    async def apply(self, guard: Guard, orders: Sequence[Order]) -> list[Change]:
        def rank(order: Order) -> int:
            proposal = order.proposal
            vm = guard.vms.get(proposal.vm)
            growing = vm is not None and proposal.value > (vm.sample.size(proposal.resource) or 0)
            return growing + (growing and proposal.resource is Resource.MEMORY)

        ranked = sorted(orders, key=rank)
        growths = [order for order in ranked if rank(order) == 2]
        changes = [await self._write(guard, order) for order in ranked if rank(order) < 2]
        shrunk = [each.vm for each in changes if each.applied and each.resource is Resource.MEMORY]
        if growths and shrunk:
            guard = await self.await_requests([(name, Resource.MEMORY) for name in shrunk]) or guard
        for order in growths:
            changes.append(await self._write(guard, self._afford(guard, order)))
        return changes

    def describe(self, guard: Guard, order: Order) -> Change:
        proposal = order.proposal
        vm = guard.vms.get(proposal.vm)
        old = (vm.sample.size(proposal.resource) or 0) if vm else 0
        return Change(
            self._watcher.now_s,
            proposal.vm,
            proposal.resource,
            old,
            proposal.value,
            order.actor,
            proposal.reason,
            predicted=proposal.predicted,
        )

    async def await_requests(self, requests: list[tuple[str, Resource]]) -> Guard | None:
        """Sample until these are confirmed or time is up. None if the host cannot be read."""
        watcher = self._watcher
        wait_s = min(LONGEST_CONFIRM_S, watcher.profile.interval_s / 2)
        deadline = anyio.current_time() + (0 if watcher.sample.virtual_clock else wait_s)
        guard = None
        while await watcher.refresh():
            guard = watcher.guard()
            records = watcher.ledger.records
            moving = any(resource in records[name].requests for name, resource in requests)
            if not moving or anyio.current_time() >= deadline:
                break
            self._on_progress()
            await anyio.sleep(CONFIRM_POLL_S)
        return guard

    def _afford(self, guard: Guard, order: Order) -> Order:
        """An agent's growth takes what came back, if that is less than it hoped for."""
        vm = guard.vms.get(order.proposal.vm)
        if order.manual or vm is None:
            return order
        own_mib = vm.sample.memory_mib + self._watcher.ledger.promised_mib(vm.sample)
        most_mib = own_mib + guard.spendable_mib
        if own_mib + SMALLEST_GROWTH_MIB <= most_mib < order.proposal.value:
            return replace(order, proposal=replace(order.proposal, value=most_mib))
        return order

    async def _write(self, guard: Guard, order: Order) -> Change:
        change = self.describe(guard, order)
        if refusal := self.refusal(guard, order):
            change = replace(change, refusal=refusal.reason)
        else:
            change = await self._journal_and_request(guard, change, order.pin)
        outcome = f"refused: {change.refusal}" if change.refusal else change.reason
        what = f"{change.resource.label} {change.old} -> {change.new}"
        log.debug("%s: %s by %s (%s)", change.vm, what, change.actor, outcome)
        self._watcher.recent_changes.append(change)
        return change

    async def _journal_and_request(self, guard: Guard, change: Change, pin: Pin | None) -> Change:
        watcher, resource = self._watcher, change.resource
        ledger, vm = watcher.ledger, guard.vms[change.vm].sample
        record = ledger.records[change.vm]
        untouched = copy.deepcopy(record)
        ledger.note_request(vm, resource, change.new, change.actor, watcher.now_s)
        if pin:
            record.pins[resource] = pin
        change = replace(change, applied=True)
        try:
            entry_id = watcher.store.journal(change, record)
        except StoreError as error:
            ledger.records[change.vm] = untouched
            return replace(change, applied=False, refusal=str(error))
        try:
            await watcher.host.set(vm, resource, change.new)
        except HostError as error:
            # The request stays on record: a command that timed out may still take effect.
            ledger.give_up(record, resource, watcher.now_s)
            record.pins, record.cuts = untouched.pins, untouched.cuts
            change = replace(change, applied=False, refusal=str(error))
            with suppress(StoreError):
                watcher.store.amend(entry_id, change, record)
            return change
        if resource is Resource.WEIGHT:
            guard.note_weight_change(change.vm, change.new)
        return change
