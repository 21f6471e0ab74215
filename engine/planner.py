"""One step's orders: the guard's rescues first, then the agent's proposals with what is left."""

import time
from dataclasses import dataclass, replace

from engine.actuator import Order
from engine.agents.interface import Decision, Guest, Situation
from engine.changes import Actor, Proposal
from engine.containment import ContainedAgent
from engine.guard import Guard, Range
from engine.observation import Observation, VmObservation
from engine.rescue import plan_rescue, priority_served, promise_in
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
            # An interval with a pause or a migration in it would teach the agent nonsense.
            vm if guard.measured(vm) else VmObservation(vm.sample, {}),
            board.standings[vm.name],
            {resource: guard.agent_range(vm.name, resource) for resource in Resource},
        )
        for vm in observation.guests
    }
    spendable_mib = guard.spendable_mib
    rescues = plan_rescue(watcher, guard, tuple(guests.values()))
    for rescue in rescues:
        guest = guests[rescue.vm]
        size = guest.sample.size(rescue.resource) or 0
        ranges = {**guest.ranges, rescue.resource: Range(size, size)}
        guests[rescue.vm] = replace(guest, ranges=ranges)
        if rescue.resource is Resource.MEMORY:
            spendable_mib -= rescue.value - size
    return Situation(observation, tuple(guests.values()), spendable_mib, board.reward), rescues


def make_plan(
    watcher: Watcher, agent: ContainedAgent, situation: Situation, rescues: list[Proposal]
) -> Plan:
    started = time.perf_counter()
    decision = agent.decide(situation)
    decide_ms = 1000 * (time.perf_counter() - started)
    vms = {vm.name: vm for vm in situation.observation.sample.vms}
    guests = {guest.name: guest for guest in situation.guests}
    orders = {(each.vm, each.resource): Order(each, Actor.GUARD) for each in rescues}
    served = priority_served(decision.proposals, guests)
    for proposal in decision.proposals:
        if vm := vms.get(proposal.vm):
            size = vm.size(proposal.resource) or 0
            on_its_way = watcher.ledger.records[vm.name].pending.get(proposal.resource, size)
            if size <= proposal.value <= max(size, on_its_way):
                continue
        guest = guests.get(proposal.vm)
        promise = promise_in(proposal, guest, watcher.now_s, served) if guest else None
        order = Order(proposal, Actor.AGENT, promise=promise)
        orders.setdefault((proposal.vm, proposal.resource), order)
    return Plan(list(orders.values()), decision, decide_ms)
