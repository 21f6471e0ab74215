"""The default agent: learn from the interval, value every VM's options, choose them together."""

from collections import defaultdict

import numpy as np
from pydantic import TypeAdapter

from engine.agents.interface import Agent, Decision, Situation
from engine.agents.memory_market import affordable_sizes
from engine.agents.vconf.cpu_search import AT_RISK
from engine.agents.vconf.learning import Learned
from engine.agents.vconf.member import Member, trouble_steps
from engine.agents.vconf.memory_search import candidate_sizes, pack, unit_mib
from engine.agents.vconf.networks import Networks, load_networks
from engine.agents.vconf.pool_plan import PoolPlan, pool_signals
from engine.agents.vconf.reasons import alternatives, reason, reason_to_hold
from engine.agents.vconf.tuning import Tuning
from engine.agents.vconf.valuation import Valuer
from engine.changes import Effect, Explanation, Proposal
from engine.profile import Profile
from engine.samples import Resource
from engine.shipped import shipped_folder

TOO_SMALL_AFTER_STEPS = 5
TOO_SMALL_SHARE = 0.85  # of the CPUs
LATENCY_FADE = 1.01

_LEARNED = TypeAdapter(Learned)


class VconfAgent(Agent):
    def __init__(
        self, profile: Profile, tuning: Tuning | None = None, networks: Networks | None = None
    ) -> None:
        self._profile, self._tuning = profile, tuning or Tuning()
        self._networks = networks or load_networks(profile.models or shipped_folder("models"))
        self._learned = Learned()
        self.plans: list[PoolPlan] = []  # the latest step's
        self._places: dict[str, tuple[PoolPlan, int]] = {}

    def decide(self, situation: Situation) -> Decision:
        members = self._learned.learn(situation, self._tuning)
        unit = unit_mib(members)
        plans = self.plans = self._plan_pools(members, situation, unit)
        self._places = {
            member.guest.name: (plan, index)
            for plan in plans
            for index, member in enumerate(plan.valuer.members)
        }
        memory_mib = _share_memory(plans, situation.spendable_mib, unit)
        return self._explain(members, memory_mib, self._too_small(members, situation))

    def predict(self, vm: str, resource: Resource, value: int) -> Effect | None:
        plan, index = self._places.get(vm, (None, 0))
        return plan.predict(index, resource, value) if plan else None

    def dump(self) -> bytes:
        return _LEARNED.dump_json(self._learned)

    def load(self, learned: bytes) -> None:
        self._learned = _LEARNED.validate_json(learned)

    def _plan_pools(self, members: list[Member], situation: Situation, unit: int) -> list[PoolPlan]:
        learned, observation = self._learned, situation.observation
        pools = defaultdict(list)
        for member in members:
            pools[member.guest.sample.cpu_pool].append(member)
        plans, late_steps = [], trouble_steps(members)
        learned.best_io_latency_s *= LATENCY_FADE
        for pool in pools.values():
            evidence = np.array([member.knowledge.think_evidence for member in pool])
            settings = [self._profile.settings_for(member.guest.name) for member in pool]
            signals = pool_signals(pool, [each.app for each in settings], observation)
            signals = signals.remembering(learned.best_io_latency_s, evidence)
            learned.best_io_latency_s = signals.best_io_latency_s.item()
            valuer = Valuer(self._networks, signals, pool, self._tuning)
            sizes = [
                candidate_sizes(member, own.min_memory_mib, unit, late_steps)
                for member, own in zip(pool, settings, strict=True)
            ]
            plans.append(PoolPlan(valuer, sizes, observation, learned.peak_reads_per_s))
        return plans

    def _explain(
        self, members: list[Member], memory_mib: dict[str, int], too_small: bool
    ) -> Decision:
        risks = {name: plan.risk(index) for name, (plan, index) in self._places.items()}
        by_need = sorted(members, key=lambda member: -member.importance * risks[member.guest.name])
        needy = next(
            (each.guest.name for each in by_need if risks[each.guest.name] > AT_RISK), None
        )
        proposals: list[Proposal] = []
        explanations = {}
        for member in by_need:
            name, sample, known = member.guest.name, member.guest.sample, member.knowledge
            plan, index = self._places[name]
            sizes = {
                Resource.MEMORY: memory_mib.get(name, sample.memory_mib),
                Resource.VCPUS: int(plan.vcpus[index]),
                Resource.WEIGHT: int(plan.weight[index]),
            }
            known.intended = {
                each: size for each, size in sizes.items() if size != (sample.size(each) or size)
            }
            effect = plan.effect(index, sizes[Resource.MEMORY]) if known.intended else None
            known.intended_effect = effect
            own = [
                Proposal(
                    name,
                    resource,
                    size,
                    reason(member, resource, size, needy, plan.scale.default),
                    effect,
                )
                for resource, size in known.intended.items()
            ]
            proposals += own
            explanations[name] = Explanation(
                "; ".join(each.reason for each in own)
                or reason_to_hold(member, risks[name], too_small),
                alternatives(
                    plan.valuer, index, plan.cpu_options, plan.memory[index], known.intended
                ),
                known.predicted,
                known.actual,
            )
        return Decision(tuple(proposals), explanations, too_small)

    def _too_small(self, members: list[Member], situation: Situation) -> bool:
        """Somebody has stayed late although the CPUs or the memory are all in use."""
        lasting = [each for each in members if each.knowledge.late_steps >= TOO_SMALL_AFTER_STEPS]
        for member in lasting:
            plan, index = self._places[member.guest.name]
            short_of_cpu = plan.valuer.signals.host_use > TOO_SMALL_SHARE
            wants_memory = plan.memory[index].value.max() > 0.05 and situation.spendable_mib < 128
            if short_of_cpu or wants_memory:
                return True
        return False


def _share_memory(plans: list[PoolPlan], spendable_mib: int, unit: int) -> dict[str, int]:
    """This step's sizes, on the way to the best split of the host's memory."""
    choices = iter(pack([each for plan in plans for each in plan.memory], spendable_mib, unit))
    targets, guests = {}, []
    for plan in plans:
        chosen = [next(choices) for _ in plan.memory]
        plan.adopt_memory(chosen)
        for member, options, option in zip(plan.valuer.members, plan.memory, chosen, strict=True):
            guests.append(member.guest)
            targets[member.guest.name] = options.sizes_mib[option]
    return affordable_sizes(guests, targets, spendable_mib)
