"""The best configuration for one load, searched for with full knowledge and no limit on moves."""

import numpy as np

from engine.arrays import Floats
from engine.evaluation.judge import Judge
from engine.guard import USE_MARGIN
from engine.simulator.world import Moment, Sizes, World

MEMORY, VCPUS, WEIGHT = range(3)
TRANSFERS_MIB = (32, 128, 512, 2048)
MOST_ROUNDS = 60
LEAST_GAIN = 2e-4
PARTNERS = 4


class Oracle:
    """A configuration is an array of (memory, vCPUs, weight) by VM. Floors and reserve bind it."""

    def __init__(self, world: World) -> None:
        self._world, self._judge = world, Judge(world)
        self._floor_mib = np.array(
            [world.profile.settings_for(name).min_memory_mib for name in world.names]
        )
        reserve_mib = world.profile.reserve_mib(world.settings.memory_mib)
        self._budget_mib = max(world.guest_memory_mib - reserve_mib, world.initial.memory_mib.sum())
        self._last: Floats | None = None

    def best(self, moment: Moment) -> Sizes:
        world, work = self._world, moment.workloads
        ones = np.ones(len(world.names))
        least_mib = np.maximum(self._floor_mib, USE_MARGIN * work["used_memory_mib"])
        self._low = np.stack([np.minimum(least_mib, world.max_memory_mib), ones, ones])
        self._high = np.stack([world.max_memory_mib, world.max_vcpus, 65535 * ones])
        starts = self._starts(moment)
        ranked = starts[np.argsort(-self._merit(moment, starts))]
        # A nearby load's optimum needs only polishing; a fresh start needs a second opinion.
        tries = 1 if world.traced and self._last is not None else 3
        ends = np.array([self._climb(moment, start) for start in ranked[:tries]])
        self._last = ends[self._merit(moment, ends).argmax()]
        return Sizes(*self._last)

    def _starts(self, moment: Moment) -> Floats:
        work, use = moment.workloads, moment.unhindered.cpu_use
        cache_mib = work["working_set_mib"] * (work["reads"] * (1 - work["reads_floor"]) > 0)
        memory_mib = work["used_memory_mib"] + 1.05 * cache_mib
        starts = []
        for busy_share in (0.4, 0.6, 0.8):
            vcpus = np.maximum(np.ceil(use / busy_share), 1)
            weight = np.maximum(256 * use / (vcpus if moment.weight_per_vcpu else 1), 8)
            starts.append(np.stack([memory_mib, vcpus, weight]))
        starts += [] if self._last is None else [self._last]
        return self._legal(np.array(starts), fill=True)

    def _climb(self, moment: Moment, current: Floats) -> Floats:
        merit = self._merit(moment, current[None])[0]
        for _ in range(MOST_ROUNDS):
            steps = np.concatenate([self._cpu_steps(current), self._memory_steps(moment, current)])
            singles = self._legal(current + steps)
            gains = self._merit(moment, singles) - merit
            helpful = np.argsort(-gains)[: max((gains > 0).sum(), 1)]
            # Good moves often add up: try the best one, the best two together, and so on.
            together = self._legal(current + np.cumsum(singles[helpful[:24]] - current, axis=0))
            merits = self._merit(moment, together)
            if merits.max() < merit + LEAST_GAIN:
                break
            current, merit = together[merits.argmax()], merits.max()
        return current

    def _cpu_steps(self, current: Floats) -> Floats:
        each = np.eye(current.shape[1])
        weight = current[WEIGHT]
        moves = [(1, 0), (-1, 0), (0, weight), (0, -weight / 2), (0, weight / 4)]
        if len(each) <= 8:
            moves += [(2, 0), (0, -weight / 5), (0, 7 * weight), (1, weight), (-1, weight)]
        return np.concatenate([np.stack([0 * each, v * each, w * each], axis=1) for v, w in moves])

    def _memory_steps(self, moment: Moment, current: Floats) -> Floats:
        """Transfers to those who gain most, from those who lose least or from everyone."""
        count = current.shape[1]
        each = np.eye(count)
        transfers = []
        for amount_mib in TRANSFERS_MIB:
            spare_mib = np.minimum(current[MEMORY] - self._low[MEMORY], amount_mib)
            takers = givers = np.arange(count)
            if count > PARTNERS:
                trials = np.repeat(current[None], 2 * count + 1, axis=0)
                trials[1:, MEMORY] += np.concatenate([amount_mib * each, -spare_mib * each])
                merits = self._merit(moment, trials)
                gains, losses = np.split(merits[1:] - merits[0], 2)
                takers = np.argsort(-gains)[:PARTNERS]
                givers = np.argsort(-(losses - 1e-9) / (spare_mib + 1e-9))[:PARTNERS]
            for taker in takers:
                transfers.append(amount_mib * each[taker])
                transfers += [spare_mib[giver] * (each[taker] - each[giver]) for giver in givers]
        steps = np.zeros((len(transfers), 3, count))
        steps[:, MEMORY] = transfers
        return steps

    def _legal(self, configurations: Floats, fill: bool = False) -> Floats:
        legal = np.clip(configurations, self._low, self._high)
        above_mib = legal[:, MEMORY] - self._low[MEMORY] + fill
        room_mib = max(self._budget_mib - self._low[MEMORY].sum(), 0)
        scale = room_mib / np.maximum(above_mib.sum(axis=1, keepdims=True), 1e-9)
        above_mib *= scale if fill else np.minimum(scale, 1)
        legal[:, MEMORY] = np.minimum(self._low[MEMORY] + above_mib, self._high[MEMORY])
        return legal

    def _merit(self, moment: Moment, configurations: Floats) -> Floats:
        return self._judge.merit(moment, Sizes(*configurations.swapaxes(0, 1)))


def oracle_rewards(world: World, steps: int) -> list[float]:
    oracle, judge, interval_s = Oracle(world), Judge(world), world.profile.interval_s
    by_load: dict[tuple[int, bytes], float] = {}
    rewards = []
    for step in range(steps):
        moment = world.moment(step * interval_s, interval_s)
        load = (world.phase_at(step * interval_s), moment.load.clients.tobytes())
        if load not in by_load:
            by_load[load] = float(judge.steady_reward(moment, oracle.best(moment)))
        rewards.append(by_load[load])
    return rewards
