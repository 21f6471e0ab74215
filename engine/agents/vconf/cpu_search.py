"""The best vCPUs and weights for the VMs of one pool, chosen together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from engine.agents.vconf.signals import Move, total
from engine.agents.vconf.valuation import Appraisal, Member, Valuer
from engine.cpu_shares import Floats
from engine.samples import Resource, WeightScale

WEIGHT_FACTORS = np.array([1, 0.5, 2, 5])
LIGHTEST, HEAVIEST = 0.25, 8  # times the default weight
ROUNDS = 4
AT_RISK = 0.15
RECOVERY_STEPS = 3
FULL_SHARE = 0.9
CONTENDED_SHARE = 0.65  # of the CPUs
ROWS_FOR_EXACT_TRIALS = 900
TABOO_COST = 2.0


@dataclass(frozen=True, slots=True)
class CpuOptions:
    """Each VM's options, on the first axis, as weighed with its neighbours holding still."""

    vcpus: Floats
    weight: Floats
    appraisal: Appraisal


class CpuSearch:
    def __init__(self, valuer: Valuer, scale: WeightScale, log_io: Floats) -> None:
        """`log_io` is how each VM's I/O is expected to change meanwhile."""
        self._valuer, self._scale, self._log_io = valuer, scale, log_io
        members, signals = valuer.members, valuer.signals
        self._log_host_io = np.log(total(signals.host_io_share * np.exp(log_io)))
        self.start_vcpus = valuer.signals.vcpus
        self.start_weight = np.array(
            [each.guest.sample.weight or scale.default for each in members], float
        )
        # What holds a late VM back also hides its demand: it yields only to a higher priority.
        recovering = np.array([each.knowledge.on_time_steps < RECOVERY_STEPS for each in members])
        late = (valuer.outlook.lateness > 0) | recovering
        outranked = valuer.importance < valuer.importance[late].max(initial=0)
        kept = late & ~outranked
        (low, high), self._vcpu_taboo = _bounds(members, Resource.VCPUS, self.start_vcpus)
        # Only a full host justifies leaving a VM's vCPUs nearly saturated.
        busiest = 1.0 if signals.hold.host_busy > FULL_SHARE else CONTENDED_SHARE
        surge = np.exp(np.minimum(valuer.outlook.below_peak, 0.4))
        needed = np.ceil(signals.cpu_use * np.maximum(surge, 1 / busiest))
        needed = np.where(kept, np.ceil(1.1 * np.maximum(needed, signals.appetite)) + 1, needed)
        needed = np.where(outranked, 0, needed)
        usable = np.ceil(3 * signals.appetite * np.exp(valuer.outlook.below_peak.clip(0, 1))) + 1
        usable = np.minimum(usable, np.ceil(signals.cpu_limit))
        self._vcpu_range = (
            np.clip(needed, low, self.start_vcpus),
            np.clip(usable, self.start_vcpus, high),
        )
        (low, high), self._weight_taboo = _bounds(members, Resource.WEIGHT, self.start_weight)
        # Weights matter only among VMs that compete. Otherwise they may just return to normal.
        waiting = np.nan_to_num(signals.cpu_wait) > 0.15 * signals.cpu_use
        contended = (signals.hold.host_busy > CONTENDED_SHARE) | waiting.any()
        pressed = signals.appetite > 0.5 * np.minimum(self.start_vcpus, signals.hold.share)
        may_rise = contended & (pressed | (signals.probed > 0)) & ~outranked
        high = np.where(may_rise, high, np.clip(scale.default, self.start_weight, high))
        low = np.where(contended, low, np.clip(scale.default, low, self.start_weight))
        low = np.where(kept, self.start_weight, low)
        self._weight_range = (
            np.maximum(low, np.minimum(np.ceil(LIGHTEST * scale.default), self.start_weight)),
            np.minimum(high, np.maximum(HEAVIEST * scale.default, self.start_weight)),
        )

    def move(self, vcpus: Floats, weight: Floats) -> Move:
        move = self._valuer.signals.together(vcpus, self._whole(vcpus, weight))
        return replace(move, log_io=self._log_io, log_host_io=self._log_host_io)

    def run(self) -> tuple[Floats, Floats, CpuOptions]:
        vcpus, weight = self.start_vcpus, self.start_weight
        first = self._options(vcpus, weight)
        for round_number in range(ROUNDS):
            options = self._options(vcpus, weight) if round_number else first
            own = options.appraisal.value - self._costs(options.vcpus, options.weight)
            plan_vcpus, plan_weight = self._plans(options, own - own[0])
            if not round_number and options.appraisal.risk[0].max() > AT_RISK:
                fresh_vcpus, fresh_weight = self._fresh_plans()
                plan_vcpus = np.concatenate([plan_vcpus, fresh_vcpus])
                plan_weight = np.concatenate([plan_weight, fresh_weight])
            if len(plan_vcpus) == 1:
                break
            values = self._valuer(self.move(plan_vcpus, plan_weight)).value
            totals = (values - self._costs(plan_vcpus, plan_weight)).sum(axis=1)
            if totals.max() <= totals[0] + 1e-6:
                break
            vcpus, weight = plan_vcpus[totals.argmax()], plan_weight[totals.argmax()]
        return vcpus, weight, first

    def _options(self, vcpus: Floats, weight: Floats) -> CpuOptions:
        """The first option is to stay."""
        steps = np.stack([vcpus, vcpus - 1, vcpus + 1, vcpus + 2, np.maximum(2 * vcpus, vcpus + 3)])
        steps = np.concatenate([steps, np.minimum(np.ceil(0.6 * vcpus), vcpus - 2)[None]])
        new_vcpus = np.clip(steps, *self._vcpu_range).repeat(len(WEIGHT_FACTORS), axis=0)
        new_weight = np.clip(np.round(WEIGHT_FACTORS[:, None] * weight), *self._weight_range)
        new_weight = np.tile(new_weight, (len(steps), 1))
        base = (vcpus, self._whole(vcpus, weight))
        move = self._valuer.signals.alone(base, new_vcpus, self._whole(new_vcpus, new_weight))
        return CpuOptions(
            new_vcpus,
            new_weight,
            self._valuer(replace(move, log_io=self._log_io, log_host_io=self._log_host_io)),
        )

    def _plans(self, options: CpuOptions, gains: Floats) -> tuple[Floats, Floats]:
        """Joint moves worth judging in full: staying, single moves, and the best ones together."""
        count = gains.shape[1]
        vms = np.arange(count)
        moves = (options.vcpus != options.vcpus[0]) | (options.weight != options.weight[0])
        # A VM that yields gains nothing itself, but a neighbour at risk may.
        yields = (options.vcpus <= options.vcpus[0]) & (options.weight <= options.weight[0])
        at_risk = float((self._valuer.importance * options.appraisal.risk[0]).max())
        use = self._valuer.signals.cpu_use
        promise = np.where(moves, gains + yields * at_risk * (0.02 + use / use.sum()) / 2, -np.inf)
        ranked = np.argsort(-promise, axis=None)[: max(ROWS_FOR_EXACT_TRIALS // count, 12)]
        ranked = ranked[promise.ravel()[ranked] > 0]
        choices = np.zeros((1 + len(ranked), count), int)
        choices[1 + np.arange(len(ranked)), ranked % count] = ranked // count
        plans = [choices]
        for allowed in (options.weight == options.weight[0], moves):
            allowed_gains = np.where(allowed, gains, 0)
            best, best_gain = allowed_gains.argmax(axis=0), allowed_gains.max(axis=0)
            rank = np.argsort(np.argsort(-best_gain))
            movers = int((best_gain > 0).sum())
            sizes = sorted({min(2**power, movers) for power in range(1, 12)} - {0, 1})
            plans.append(np.where(rank < np.array(sizes, int)[:, None], best, 0))
        chosen = np.concatenate(plans)
        return options.vcpus[chosen, vms], options.weight[chosen, vms]

    def _fresh_plans(self) -> tuple[Floats, Floats]:
        """Sizes in proportion to appetite: single moves cannot always get there from here."""
        appetite = self._valuer.signals.appetite
        vcpus = np.clip(np.ceil(appetite / np.array([[0.9], [0.75], [0.55]])), *self._vcpu_range)
        need = appetite / (vcpus if self._scale.per_vcpu else np.ones_like(vcpus))
        steps = np.round(np.log2(need / np.median(need, axis=1, keepdims=True)))
        weight = np.clip(self._scale.default * 2**steps, *self._weight_range).round()
        unweighted = np.broadcast_to(self.start_weight, vcpus.shape)
        plans = [(vcpus, unweighted), (vcpus, weight)]
        importance, (lightest, heaviest) = self._valuer.importance, self._weight_range
        for level in np.unique(importance)[1:][-3:]:
            # Everything for this priority and those above it.
            served = importance >= level
            ranked = np.where(
                served,
                np.maximum(heaviest * (importance / importance.max()) ** 0.5 // 1, lightest),
                lightest,
            )
            least = np.where(served, vcpus, self._vcpu_range[0])
            plans += [(each, np.broadcast_to(ranked, vcpus.shape)) for each in (vcpus, least)]
        all_vcpus, all_weights = zip(*plans, strict=True)
        return np.concatenate(all_vcpus), np.concatenate(all_weights)

    def _costs(self, vcpus: Floats, weight: Floats) -> Floats:
        tuning, signals = self._valuer.tuning, self._valuer.signals
        changes = (vcpus != self.start_vcpus) * 1.0 + (weight != self.start_weight)
        idle = np.maximum(vcpus - 2 * signals.appetite - 1, 0) * np.minimum(
            signals.hold.overcommit, 2
        )
        oddness = np.abs(np.log2(weight / self._scale.default))
        taboo = _outside(vcpus, self._vcpu_taboo) + _outside(weight, self._weight_taboo)
        of_moving = self._valuer.move_cost * changes + TABOO_COST * taboo
        costs: Floats = of_moving + tuning.idle_vcpu_cost * idle + tuning.odd_weight_cost * oddness
        return costs

    def _whole(self, vcpus: Floats, weight: Floats) -> Floats:
        return weight * vcpus if self._scale.per_vcpu else weight


Bounds = tuple[Floats, Floats]


def _bounds(members: Sequence[Member], resource: Resource, sizes: Floats) -> tuple[Bounds, Bounds]:
    """What the guard allows, and what is not taboo."""
    rows = []
    for member, size in zip(members, sizes, strict=True):
        allowed, taboo = member.guest.ranges[resource], member.knowledge.taboos.get(resource)
        low, high = (
            (allowed.low, allowed.high) if member.guest.sample.size(resource) else (size, size)
        )
        floor = taboo.size if taboo and taboo.is_floor else 0
        rows.append((low, high, floor, taboo.size if taboo and not taboo.is_floor else np.inf))
    low, high, floor, ceiling = np.array(rows, float).T
    return (low, high), (floor, ceiling)


def _outside(values: Floats, bounds: Bounds) -> Floats:
    return ((values < bounds[0]) | (values > bounds[1])).astype(np.float64)
