"""What a move is worth to each VM: the reward network predicts it, and Q networks price it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from engine.agents.vconf.features import (
    Columns,
    Forecast,
    Outlook,
    Past,
    Rows,
    as_rows,
    cpu_q_columns,
    q_columns,
)
from engine.agents.vconf.member import STRAINED_STEPS, Member, trouble_steps
from engine.agents.vconf.networks import (
    Forecaster,
    Networks,
    log_chance_on_time,
    run,
    with_interplay,
)
from engine.agents.vconf.signals import Move, Signals
from engine.agents.vconf.think_time import throughput_change
from engine.agents.vconf.tuning import Tuning
from engine.arrays import Floats
from engine.changes import Effect

UNMEASURED_NOISE = 0.25
TOLERABLE_RISK = 0.12
FULL_SHARE, NEARLY_FULL_SPAN = 0.92, 0.1  # of the CPUs
BEARABLE_BUSY = 1.1  # demand for each vCPU beyond which a VM has outgrown them
MOST_HALVINGS = 2  # a first count further off than this was no estimate of need
FEW_VMS = 6  # beyond this, one VM's throughput is not left to count for ever less


@dataclass(frozen=True, slots=True)
class Appraisal:
    value: Floats  # the Q value: higher is better, and 0 is no risk at today's throughput
    risk: Floats
    forecast: Forecast


class Valuer:
    def __init__(
        self, networks: Networks, signals: Signals, members: Sequence[Member], tuning: Tuning
    ) -> None:
        self.signals, self.members, self.tuning = signals, members, tuning
        self.networks, self._forecast = networks, Forecaster(networks.reward, signals)
        self.importance = np.array([member.importance for member in members])
        lateness, noise, volatility, trend, below_peak = np.array(list(map(_outlook, members))).T
        guessed = np.isnan(lateness)
        guess = self._forecast.stretch - math.log(tuning.assumed_stretch)
        self.outlook = Outlook(
            np.where(guessed, guess, lateness),
            np.where(guessed, UNMEASURED_NOISE, noise),
            volatility,
            trend,
            below_peak,
        )
        self._past = Past(*np.array(list(map(_past, members))).T)
        self.calm = not any(member.guest.standing.late for member in members)
        relapses = members[0].relapses * self.calm
        # On full CPUs, one VM's headroom comes out of another's SLA.
        room = min(max((FULL_SHARE - signals.host_use.item()) / NEARLY_FULL_SPAN, 0), 1)
        self.trust = tuning.trust_after_relapse**relapses
        headroom_stake = self.calm * self.trust * ~guessed
        self._foresight, self._fullness = room * headroom_stake, (1 - room) * headroom_stake
        fatigue = np.array([member.knowledge.fatigue for member in members])
        # When nothing has helped for a while, only a clear gain is worth another change.
        self.strained = strained = trouble_steps(members) > STRAINED_STEPS
        strain = tuning.strain_factor * self.importance.max() ** 0.6 if strained else 1
        caution = (tuning.calm_factor if self.calm else 1) * (1 + tuning.relapse_factor * relapses)
        weariness = 1 + tuning.fatigue_cost * fatigue**2
        self.move_cost = tuning.move_cost * strain * caution * weariness
        # A guessed SLA must not win against a real one that is being missed.
        priority = np.array([member.guest.standing.priority for member in members])
        self._worth = priority / priority.mean() * np.where(signals.probed, 1, tuning.guess_stake)
        # While a VM stays late, holding still has failed: its neighbours must take more risk.
        late_steps = np.array(
            [each.knowledge.late_steps * (not each.long_late) for each in members]
        )
        self.insistence = 1 + np.maximum(late_steps - tuning.patience_steps, 0) * (not strained)
        self._stake = np.where(guessed, tuning.guess_stake, 1) * self.insistence
        # No insistence from below may overturn a priority.
        self._rank = (self.importance - 1) * self.insistence.max() / self.insistence

    def __call__(self, move: Move) -> Appraisal:
        """Each VM is judged by its own signals, so each may stand in a different plan."""
        now, known = self.signals, self._forecast.known(move)
        forecast = self._forecast(known)
        after_s = now.response_s * np.exp(forecast.response)
        by_clients = throughput_change(now.think_chances, now.response_s, after_s)
        throughput = np.where(now.probed, by_clients, forecast.throughput)
        return self._appraise(move, known, replace(forecast, throughput=throughput))

    def together(self, moves: Move) -> Appraisal:
        """For joint moves, of which the first keeps every vCPU count and weight."""
        return self._appraise(moves, *self.foresee_together(moves))

    def foresee_together(self, moves: Move) -> tuple[Columns, Forecast]:
        """The networks' columns and the forecast, for joint moves as in `together`."""
        known, network = self._forecast.known(moves), self.networks.interplay
        return known, with_interplay(network, self.signals, moves, known, self._forecast(known))

    def cost_below_first(self, vcpus: Floats) -> Floats:
        """On full CPUs, the one headroom worth keeping: what the admin gave, if it is nearly used.

        The first count hints at a busier workload that the agent has not seen yet.
        """
        busy = self.signals.cpu_use / (BEARABLE_BUSY * vcpus)
        outgrown = 1 / (1 + busy ** (-1 / self.tuning.next_use_spread))
        halvings = np.log2(self._past.first_vcpus / vcpus).clip(0, MOST_HALVINGS)
        cost: Floats = self.tuning.below_first_cost * self._fullness * halvings * outgrown
        return cost

    def effect(self, index: int, log_response: float, log_throughput: float) -> Effect | None:
        response_s, throughput = self.signals.response_s[index], self.signals.throughput[index]
        if math.isnan(response_s):
            return None
        return Effect(
            float(1000 * response_s * math.exp(log_response)),
            float(throughput * math.exp(log_throughput)),
        )

    def cpu_q_rows(self, moves: Move) -> Rows:
        """For joint moves, as in `together`."""
        return as_rows(self._cpu_q_columns(moves, *self.foresee_together(moves)))

    def _cpu_q_columns(self, move: Move, known: Columns, forecast: Forecast) -> Columns:
        return cpu_q_columns(self.signals, move, known, forecast, self.outlook, self._past)

    def _appraise(self, move: Move, known: Columns, forecast: Forecast) -> Appraisal:
        tuning, columns = self.tuning, q_columns(self.signals, known, forecast, self.outlook)
        logit = run(self.networks.q, columns)[..., 0]
        risk = 1 / (1 + np.exp(-np.maximum(logit, -30)))
        lateness = np.logaddexp(0, 4 * (self.outlook.lateness + forecast.response)) / 4
        gain = tuning.throughput_value / min(len(self.members), FEW_VMS) * forecast.throughput
        # The chance that all are on time is a product, so risks add up as -log(1 - risk).
        hazard = -np.log1p(-0.97 * risk)
        cost = risk + tuning.solidarity * (hazard - risk) + tuning.lateness_cost * lateness
        if self._foresight.any():
            logits = run(self.networks.cpu_q, self._cpu_q_columns(move, known, forecast))
            learned = -log_chance_on_time(logits) @ np.array(tuning.cpu_stakes)
            cost += self._foresight * (learned - tuning.cpu_stakes[0] * cost)
        # Priority decides who is served when it matters, and does not magnify every small risk.
        cost += self._rank * np.maximum(risk - TOLERABLE_RISK, 0)
        value = self._worth * gain - self._stake * cost
        return Appraisal(value, risk, forecast)


def _past(member: Member) -> tuple[float, ...]:
    known = member.knowledge
    assert known.last is not None
    return known.first_vcpus, known.last.log_use - known.least_log_use, len(member.proven_mib)


def _outlook(member: Member) -> tuple[float, ...]:
    known, reading = member.knowledge, member.reading
    assert known.last is not None
    lateness = reading.lateness
    if known.last.log_response is not None:
        lateness += known.last.log_response - math.log(reading.response_s)
    below_peak = known.peak_log_use - known.last.log_use
    return lateness, known.noise, known.volatility, known.trend, below_peak
