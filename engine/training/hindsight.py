"""Rows for the CPU and memory Q networks: what the agent saw, and what each option would have done.

The agent runs a whole simulated host. The inputs are its own, and only the targets look inside.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from engine.agents.vconf.agent import VconfAgent
from engine.agents.vconf.features import Rows
from engine.agents.vconf.networks import CPU_Q_FILE, FILES, MEMORY_Q_FILE, Networks, no_opinion
from engine.agents.vconf.pool_plan import PoolPlan
from engine.arrays import Floats
from engine.evaluation.episode import run_episode
from engine.evaluation.judge import Judge
from engine.inference import OnnxModel
from engine.simulator.generator import good_sizes
from engine.simulator.host import Truth
from engine.simulator.page_cache import warmed_mib
from engine.simulator.world import Moment, Sizes, World
from engine.training.agent_rows import Examples
from engine.training.experience import Rng
from engine.training.training_hosts import training_host

# Times after a change of memory at which it is judged. The last is for a warm cache.
PRESENT_WORKLOAD_S = (30, 90, 90, 150, 1e5)
OTHER_WORKLOAD_S = (30, 150)
AMPLE_CACHE = 1.1  # of the working set
MEMORY_MARGIN, MEMORY_SOFTNESS = 0.05, 0.04  # in log response; neighbours are seldom this quiet
SIZES_KEPT = 0.5  # neighbouring sizes teach much the same
CPU_PLANS = 5
VCPU_STEPS = (-2, -1, -1, -1, 1, 1, 1, 2, 3)


def host_examples(models: Mapping[str, bytes], seed: int) -> dict[str, list[Examples]]:
    """By the file of the network that they train. One that `models` lacks has no opinion yet."""
    profile = training_host(seed)
    networks = [OnnxModel(models[file], file) if file in models else no_opinion for file in FILES]
    agent = VconfAgent(profile, networks=Networks(*networks))
    hindsight = Hindsight(World(profile), np.random.default_rng(seed))
    examples: dict[str, list[Examples]] = {CPU_Q_FILE: [], MEMORY_Q_FILE: []}

    def watch(truth: Truth) -> None:
        for plan in agent.plans:
            examples[MEMORY_Q_FILE].append(hindsight.of_memory(plan, truth))
            if plan.valuer.calm:
                examples[CPU_Q_FILE].append(hindsight.of_cpus(plan, truth))

    steps = round(hindsight.world.cycle_s / profile.interval_s)
    run_episode(profile, agent, seed, steps, watch)
    return {file: [Examples.joined(parts)] if parts else [] for file, parts in examples.items()}


class Hindsight:
    """Targets are chances of being late: under the present workload, and under the others."""

    def __init__(self, world: World, rng: Rng) -> None:
        self.world, self._rng, self._sla_s = world, rng, Judge(world).sla_ms / 1000
        ones = np.ones(len(world.names))
        self._moments = {work.phase.name: world.moment_of(work, ones) for work in world.phases}
        self._ample = {
            name: good_sizes(moment, AMPLE_CACHE * ones) for name, moment in self._moments.items()
        }

    def of_memory(self, plan: PoolPlan, truth: Truth) -> Examples:
        """Would anybody be late, if this VM had this size and all else were ample?"""
        members, counts = plan.valuer.members, [len(each.sizes_mib) for each in plan.memory]
        vms = np.repeat([self.world.names.index(each.guest.name) for each in members], counts)
        kept = self._rng.random(len(vms)) < SIZES_KEPT
        kept[np.cumsum([0, *counts[:-1]])] = True
        kept &= np.repeat([not each.guest.observation.swapping for each in members], counts)
        vms, sizes_mib = vms[kept], np.concatenate([each.sizes_mib for each in plan.memory])[kept]
        now = truth.moment
        caches = self._caches(now, vms, sizes_mib, truth.cache_mib[vms], PRESENT_WORKLOAD_S)
        present, later = self._short(now, vms, sizes_mib, caches), []
        for other in self._others(now):
            refilling = self._caches(other, vms, sizes_mib, caches[-1], OTHER_WORKLOAD_S)
            later.append(self._short(other, vms, sizes_mib, refilling))
        return _examples(plan.memory_rows[kept], present, later)

    def of_cpus(self, plan: PoolPlan, truth: Truth) -> Examples:
        """Which VMs would be late, under the chosen plan and random ones near it?"""
        rng, shape = self._rng, (CPU_PLANS, len(plan.vcpus))
        eagerness = rng.uniform(0, 0.6, (CPU_PLANS, 1)) + 0.5 / shape[1]
        eagerness[0] = 0
        vcpus = plan.vcpus + (rng.random(shape) < eagerness) * rng.choice(VCPU_STEPS, shape)
        vcpus = vcpus.clip(np.ceil(0.9 * plan.valuer.signals.cpu_use), self.world.max_vcpus)
        log_factor = (rng.random(shape) < 0.6 * eagerness) * rng.normal(0, 0.7, shape)
        weight = np.round(plan.weight * np.exp(log_factor)).clip(16, 4096)

        def late(moment: Moment, memory_mib: Floats, cache_mib: Floats | None = None) -> Floats:
            lateness = self._lateness(moment, Sizes(memory_mib, vcpus, weight), cache_mib)
            chance: Floats = expit(lateness.ravel() / (0.6 * self.world.settings.noise))
            return chance

        present = late(truth.moment, truth.sizes.memory_mib, truth.cache_mib)
        later = [late(each, self._ample_in(each).memory_mib) for each in self._others(truth.moment)]
        rows = plan.cpu_q_rows(vcpus, weight)
        return _examples(rows.reshape(-1, rows.shape[-1]), present, later)

    def _others(self, now: Moment) -> list[Moment]:
        return [each for name, each in self._moments.items() if name != now.workloads.phase.name]

    def _ample_in(self, moment: Moment) -> Sizes:
        return self._ample[moment.workloads.phase.name]

    def _caches(
        self,
        moment: Moment,
        vms: NDArray[np.int64],
        sizes_mib: Floats,
        cache_mib: Floats,
        times_s: Sequence[float],
    ) -> Floats:
        """By time and row."""
        memory_mib = np.zeros((len(vms), len(self.world.names))) + sizes_mib[:, None]
        room_mib = moment.fillable_mib(memory_mib)[np.arange(len(vms)), vms]
        elapsed = np.array(times_s)[:, None] / moment.workloads["warm_s"][vms]
        return warmed_mib(cache_mib, room_mib, elapsed, self.world.settings.warming)

    def _short(
        self, moment: Moment, vms: NDArray[np.int64], sizes_mib: Floats, caches_mib: Floats
    ) -> Floats:
        ample, own = self._ample_in(moment), np.eye(len(self.world.names), dtype=bool)[vms]
        memory_mib = np.where(own, sizes_mib[:, None], ample.memory_mib)
        cache_mib = np.where(own, caches_mib[..., None], moment.cache_room_mib(ample.memory_mib))
        sizes = Sizes(memory_mib, np.minimum(ample.vcpus, self.world.settings.cpus), ample.weight)
        worst = self._lateness(moment, sizes, cache_mib).max(axis=-1)
        chance: Floats = expit((worst + MEMORY_MARGIN) / MEMORY_SOFTNESS).mean(axis=0)
        return chance

    def _lateness(self, moment: Moment, sizes: Sizes, cache_mib: Floats | None) -> Floats:
        cache_mib = moment.cache_room_mib(sizes.memory_mib) if cache_mib is None else cache_mib
        cache_mib, *each = np.broadcast_arrays(
            cache_mib, sizes.memory_mib, sizes.vcpus, sizes.weight
        )
        return np.log(moment.run(Sizes(*each), cache_mib).outcome.response_s / self._sla_s)


def _examples(rows: Rows, present: Floats, later: list[Floats]) -> Examples:
    targets = np.stack([present, np.mean(later, axis=0)], axis=1)
    return Examples(rows, targets.astype(np.float32))
