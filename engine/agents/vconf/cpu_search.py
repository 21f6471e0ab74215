"""The best vCPUs and weights for the VMs of one pool, chosen together."""

from dataclasses import dataclass, replace

import numpy as np

from engine.agents.vconf.cpu_fences import vcpu_fence, weight_fence, weight_room
from engine.agents.vconf.cpu_plans import Plan, as_proven, by_appetite, by_ration
from engine.agents.vconf.member import STRAINED_STEPS, trouble_steps
from engine.agents.vconf.signals import Move
from engine.agents.vconf.valuation import Appraisal, Valuer
from engine.arrays import Floats, total
from engine.samples import WeightScale

WEIGHT_FACTORS = np.array([1, 0.5, 0.75, 1.35, 2, 5])
ROUNDS = 4
AT_RISK = 0.15
RATIONED_SHARE = 0.75  # of the CPUs
LEAP_IN_WEIGHT = 0.4  # in log
ROWS_FOR_EXACT_TRIALS = 900
TABOO_COST = 5.0  # more than any prediction: what was measured wins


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
        self._log_host_io = np.log(total(valuer.signals.host_io_share * np.exp(log_io)))
        self._coming = valuer.signals.released(log_io)
        self._vcpus, self._weight = vcpu_fence(valuer), weight_fence(valuer, scale)
        self._weight_room = weight_room(valuer, scale, self._weight)
        self._full = valuer.signals.host_use.item() > RATIONED_SHARE
        self.start_vcpus, self.start_weight = self._vcpus.start, self._weight.start

    def move(self, vcpus: Floats, weight: Floats) -> Move:
        move = self._coming.together(vcpus, self._whole(vcpus, weight))
        return replace(move, log_io=self._log_io, log_host_io=self._log_host_io)

    def after_staying(self, plans: Plan) -> Move:
        """The plans as joint moves, after one that changes nothing."""
        return self.move(*_joined([(self.start_vcpus[None], self.start_weight[None]), plans]))

    def run(self) -> tuple[Floats, Floats, CpuOptions]:
        vcpus, weight = self.start_vcpus, self.start_weight
        first = self._options(vcpus, weight)
        fresh, leaps = self._whole_plans() if first.appraisal.risk[0].max() > AT_RISK else ([], [])
        for round_number in range(ROUNDS):
            options = self._options(vcpus, weight) if round_number else first
            own = options.appraisal.value - self._costs(options.vcpus, options.weight)
            plans = _joined([self._plans(options, own - own[0]), *(() if round_number else fresh)])
            if len(plans[0]) == 1:
                break
            totals = self._totals(plans)
            if not round_number and (leap := self._best_leap(leaps, totals.max())):
                return *leap, first
            if totals.max() <= totals[0] + 1e-6:
                break
            vcpus, weight = plans[0][totals.argmax()], plans[1][totals.argmax()]
        return vcpus, weight, first

    def _totals(self, plans: Plan) -> Floats:
        values = self._valuer.together(self.after_staying(plans)).value[1:]
        totals = (values - self._costs(*plans)).sum(axis=1)
        # The guard would refuse part of such a plan. Cuts make room only once they are confirmed.
        rise = self._whole(self.start_vcpus, (plans[1] - self.start_weight).clip(0)).sum(axis=1)
        return np.where(rise <= self._weight_room, totals, -np.inf)

    def _best_leap(self, leaps: list[Plan], rival_total: float) -> Plan | None:
        """The networks underrate moves this far, and refining one would only undo it."""
        if not leaps:
            return None
        vcpus, weight = _joined(leaps)
        reweighed = np.abs(np.log(weight / self.start_weight)) > LEAP_IN_WEIGHT
        far = ((vcpus != self.start_vcpus) | reweighed).any(axis=1)
        trust = np.where(far, self._valuer.tuning.leap_trust, -np.inf)
        totals = self._totals((vcpus, weight)) + trust
        best = totals.argmax()
        return (vcpus[best], weight[best]) if totals[best] > rival_total else None

    def _options(self, vcpus: Floats, weight: Floats) -> CpuOptions:
        """The first option is to stay."""
        steps = np.stack([vcpus, vcpus - 1, vcpus + 1, vcpus + 2, np.maximum(2 * vcpus, vcpus + 3)])
        undone = np.clip(vcpus, *self._vcpus.untabooed)
        far = np.where(undone == vcpus, np.minimum(np.ceil(0.6 * vcpus), vcpus - 2), undone)
        steps = np.concatenate([steps, far[None]])
        new_vcpus = self._vcpus.clip(steps, vcpus).repeat(len(WEIGHT_FACTORS), axis=0)
        new_weight = self._weight.clip(np.round(WEIGHT_FACTORS[:, None] * weight), weight)
        new_weight = np.tile(new_weight, (len(steps), 1))
        base = (vcpus, self._whole(vcpus, weight))
        move = self._coming.alone(base, new_vcpus, self._whole(new_vcpus, new_weight))
        return CpuOptions(
            new_vcpus,
            new_weight,
            self._valuer(replace(move, log_io=self._log_io, log_host_io=self._log_host_io)),
        )

    def _plans(self, options: CpuOptions, gains: Floats) -> Plan:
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
        # On full CPUs any move may free time for a neighbour, which only a trial shows.
        ranked = ranked[promise.ravel()[ranked] > (-np.inf if self._full else 0)]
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

    def _whole_plans(self) -> tuple[list[Plan], list[Plan]]:
        """Plans for the whole pool, and those that are worth a leap while a VM is late."""
        valuer, fences = self._valuer, (self._vcpus, self._weight)
        roomy, tight = by_ration(valuer, self._scale, *fences) if self._full else ([], [])
        late_steps = trouble_steps(valuer.members)
        leaps = tight + as_proven(valuer, *fences) if 0 < late_steps < STRAINED_STEPS else []
        return by_appetite(valuer, self._scale, *fences) + roomy + tight, leaps

    def _costs(self, vcpus: Floats, weight: Floats) -> Floats:
        tuning, signals = self._valuer.tuning, self._valuer.signals
        changes = (vcpus != self.start_vcpus) * 1.0 + (weight != self.start_weight)
        idle = np.maximum(vcpus - 2 * signals.appetite - 1, 0) * np.minimum(
            signals.hold.overcommit, 2
        )
        oddness = np.abs(np.log2(weight / self._scale.default))
        # Forecasts of large moves err most, and the search would pick out the hopeful errors.
        changes += tuning.reweighing_cost * np.abs(np.log(weight / self.start_weight))
        taboo = self._vcpus.taboo(vcpus) + self._weight.taboo(weight)
        of_moving = self._valuer.move_cost * changes + TABOO_COST * self._valuer.insistence * taboo
        costs: Floats = of_moving + tuning.idle_vcpu_cost * idle + tuning.odd_weight_cost * oddness
        return costs + self._valuer.cost_below_first(vcpus)

    def _whole(self, vcpus: Floats, weight: Floats) -> Floats:
        return weight * vcpus if self._scale.per_vcpu else weight


def _joined(plans: list[Plan]) -> Plan:
    vcpus, weight = zip(*plans, strict=True)
    return np.concatenate(vcpus), np.concatenate(weight)
