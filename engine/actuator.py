"""The one path to a write: guard, journal, request. Shrinks are confirmed before any growth."""

import copy
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import anyio

from engine.changes import Actor, Change, Pin, Proposal
from engine.errors import HostError
from engine.guard import Guard
from engine.limits import Authority, Refusal
from engine.modes import Mode
from engine.records import Promise
from engine.samples import Resource
from engine.store.state import StoreError
from engine.watcher import Watcher

SMALLEST_GROWTH_MIB = 32
CONFIRM_POLL_S = 0.5
LONGEST_CONFIRM_S = 15.0
FREE_MEMORY_KEEPS_S = 2.0  # after this long, it is read again before a growth


@dataclass(frozen=True, slots=True)
class Order:
    proposal: Proposal
    actor: Actor
    authority: Authority = Authority.AGENT
    confirmed: bool = False
    pin: Pin | None = None
    promise: Promise | None = None


class Actuator:
    def __init__(self, watcher: Watcher, mode: Mode, on_progress: Callable[[], None]) -> None:
        self.mode, self.paused = mode, False
        self._watcher, self._on_progress = watcher, on_progress

    def refusal(self, guard: Guard, order: Order, paying: bool = True) -> Refusal | None:
        if self.mode is Mode.WATCH:
            return Refusal("vconf is in watch mode")
        if order.actor is not Actor.ADMIN and (self.paused or self.mode is not Mode.AUTO):
            return Refusal("the agent has been stopped")
        return self._verdict(guard, order, paying)

    def advise(self, guard: Guard, orders: Sequence[Order]) -> list[Change]:
        """Shrinks may pay for growth, so free memory is judged when the advice is accepted."""
        return [
            self._describe(guard, order, self._verdict(guard, order, paying=False))
            for order in orders
        ]

    async def apply(self, guard: Guard, orders: Sequence[Order]) -> list[Change]:
        def rank(order: Order) -> int:
            proposal = order.proposal
            vm = guard.vms.get(proposal.vm)
            growing = vm is not None and proposal.value > (vm.sample.size(proposal.resource) or 0)
            return growing + (growing and proposal.resource is Resource.MEMORY)

        ranked = sorted(orders, key=rank)
        growths = [order for order in ranked if rank(order) == 2]
        changes = [await self._write(guard, order) for order in ranked if rank(order) < 2]
        shrunk = [(each.vm, each.resource) for each in changes if _shrank_memory(each)]
        for order in growths:
            if shrunk or self._watcher.sample_age_s > FREE_MEMORY_KEEPS_S:
                await self.await_requests(shrunk, patiently=order.actor is Actor.ADMIN)
                guard, shrunk = self._watcher.guard(), []
            changes += await self._grow(guard, order)
        return changes

    async def await_requests(self, requests: list[tuple[str, Resource]], patiently: bool) -> None:
        """Sample until these are confirmed, time is up or the host cannot be read."""
        watcher = self._watcher
        wait_s = LONGEST_CONFIRM_S
        if not patiently:  # the next step is coming
            wait_s = min(wait_s, watcher.profile.interval_s / 2)
        deadline = anyio.current_time() + (0 if watcher.sample.virtual_clock else wait_s)
        while await watcher.refresh():
            records, left_s = watcher.ledger.records, deadline - anyio.current_time()
            if left_s <= 0 or not any(each in records[name].pending for name, each in requests):
                break
            self._on_progress()
            await anyio.sleep(min(CONFIRM_POLL_S, left_s))

    async def _grow(self, guard: Guard, order: Order) -> list[Change]:
        """An agent's growth takes what is free, or waits for a later step if more is coming."""
        vm = guard.vms.get(order.proposal.vm)
        if order.authority is Authority.AGENT and vm and not self.refusal(guard, order, False):
            own_mib = vm.sample.memory_mib + self._watcher.ledger.promised_mib(vm.sample)
            most_mib = own_mib + max(guard.spendable_mib, 0)
            if own_mib + SMALLEST_GROWTH_MIB <= most_mib < order.proposal.value:
                order = replace(order, proposal=replace(order.proposal, value=most_mib))
            elif most_mib < order.proposal.value and guard.returning_mib:
                if order.actor is not Actor.ADMIN:
                    return []
                return [self._note(guard, order, Refusal("the memory for it is not free yet"))]
        if self._watcher.error:
            return [self._note(guard, order, Refusal("the host's free memory cannot be read"))]
        return [await self._write(guard, order)]

    def _verdict(self, guard: Guard, order: Order, paying: bool) -> Refusal | None:
        wish = order.proposal
        if wish.vm not in guard.vms:
            return Refusal("the VM has gone")
        refusal = guard.refusal(wish.vm, wish.resource, wish.value, order.authority, paying)
        return None if refusal and refusal.confirmable and order.confirmed else refusal

    def _describe(self, guard: Guard, order: Order, refusal: Refusal | None) -> Change:
        proposal = order.proposal
        vm = guard.vms.get(proposal.vm)
        return Change(
            self._watcher.now_s,
            proposal.vm,
            proposal.resource,
            (vm.sample.size(proposal.resource) or 0) if vm else 0,
            proposal.value,
            order.actor,
            proposal.reason,
            refusal=refusal.reason if refusal else None,
            predicted=proposal.predicted,
        )

    def _note(self, guard: Guard, order: Order, refusal: Refusal) -> Change:
        change = self._describe(guard, order, refusal)
        self._watcher.recent_changes.append(change)
        return change

    async def _write(self, guard: Guard, order: Order) -> Change:
        if refusal := self.refusal(guard, order):
            return self._note(guard, order, refusal)
        change = await self._journal_and_request(guard, order)
        guard.note_request(change.resource)
        self._watcher.recent_changes.append(change)
        return change

    async def _journal_and_request(self, guard: Guard, order: Order) -> Change:
        change = replace(self._describe(guard, order, None), applied=True)
        watcher, resource = self._watcher, change.resource
        ledger, vm = watcher.ledger, guard.vms[change.vm].sample
        record = ledger.records[change.vm]
        untouched = copy.deepcopy(record)
        chosen_by_person = order.authority > Authority.AGENT
        ledger.note_request(vm, resource, change.new, chosen_by_person, watcher.now_s)
        if order.promise and change.new < change.old:
            record.cuts[resource].promise = order.promise
        if order.pin:
            record.pins[resource] = order.pin
        try:
            entry_id = watcher.store.journal(change, record)
        except StoreError as error:
            ledger.records[change.vm] = untouched
            return replace(change, applied=False, refusal=str(error))
        try:
            await watcher.host.set(vm, resource, change.new)
        except HostError as error:
            ledger.note_failure(change.vm, resource, order.pin, watcher.now_s)
            # Other pins may have been set or released while the host was being asked.
            if order.pin and record.pins.get(resource) is order.pin:
                del record.pins[resource]
                if resource in untouched.pins:
                    record.pins[resource] = untouched.pins[resource]
            if resource in untouched.cuts and not chosen_by_person:
                record.cuts[resource] = untouched.cuts[resource]
            change = replace(change, applied=False, refusal=str(error))
            with suppress(StoreError):
                watcher.store.amend(entry_id, change, record)
            return change
        ledger.note_taken(change.vm, resource, change.new)
        return change


def _shrank_memory(change: Change) -> bool:
    return change.applied and change.resource is Resource.MEMORY and change.new < change.old
