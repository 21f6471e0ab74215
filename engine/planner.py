"""One step's orders: the guard's rescues first, then the agent's proposals with what is left."""

import time
from dataclasses import dataclass, replace

from engine.actuator import Order
from engine.agents.interface import Agent, Decision, Guest, Situation
from engine.changes import Actor, Proposal
from engine.guard import Guard, Range
from engine.observation import Observation
from engine.rescue import plan_rescue
from engine.samples import Resource
from engine.scoring import Scoreboard
from engine.watcher import Watcher


@dataclass(frozen=True, slots=True)
class Plan:
    orders: list[Order]
    decision: Decision
    decide_ms: float


def survey(
    watcher: Watcher, guard: Guard, observation: Observation, board: Scoreboard
) -> tuple[Situation, list[Proposal]]:
    """What the agent may work with, and the rescues that come before it."""
    guests = {
        vm.name: Guest(
            vm,
            board.standings[vm.name],
            {resource: guard.agent_range(vm.name, resource) for resource in Resource},
        )
        for vm in observation.guests
    }
    ledger, spendable_mib = watcher.ledger, guard.spendable_mib
    rescues = plan_rescue(
        tuple(guests.values()),
        ledger.records,
        spendable_mib,
        watcher.now_s,
        watcher.profile.interval_s,
    )
    rescues += _withdrawals(watcher, observation, {(each.vm, each.resource) for each in rescues})
    for rescue in rescues:
        guest, record = guests[rescue.vm], ledger.records[rescue.vm]
        size = guest.sample.size(rescue.resource) or 0
        ranges = {**guest.ranges, rescue.resource: Range(size, size)}
        guests[rescue.vm] = replace(guest, ranges=ranges)
        if rescue.resource is Resource.MEMORY:
            spendable_mib -= rescue.value - size
        if rescue.value > size and rescue.resource in record.cuts:
            ledger.back_off(record, rescue.resource, False, watcher.now_s)

    return Situation(observation, tuple(guests.values()), spendable_mib, board.reward), rescues


def make_plan(agent: Agent, situation: Situation, rescues: list[Proposal]) -> Plan:
    started = time.perf_counter()
    decision = agent.decide(situation)
    decide_ms = 1000 * (time.perf_counter() - started)
    orders = [Order(each, Actor.GUARD) for each in rescues]
    orders += [Order(each, Actor.AGENT) for each in decision.proposals]
    return Plan(orders, decision, decide_ms)


def _withdrawals(
    watcher: Watcher, observation: Observation, taken: set[tuple[str, Resource]]
) -> list[Proposal]:
    """A stalled balloon target could bite hours later, on figures that no longer hold."""
    proposals = []
    for vm in (guest.sample for guest in observation.guests):
        record = watcher.ledger.records[vm.name]
        request = record.requests.get(Resource.MEMORY)
        stalled = request and request.overdue and request.value == vm.target_memory_mib
        ours = Resource.MEMORY in record.cuts and (vm.name, Resource.MEMORY) not in taken
        if stalled and ours:
            reason = "the guest did not give the memory up: request withdrawn"
            proposals.append(Proposal(vm.name, Resource.MEMORY, vm.memory_mib, reason))
    return proposals
