"""One agent's run on one simulated host, through the real control loop and guard."""

from collections.abc import Callable
from dataclasses import dataclass, field

import anyio
import numpy as np

from engine.agents.interface import Agent
from engine.controller import Controller, Services
from engine.errors import VconfError
from engine.evaluation.judge import Judge
from engine.modes import Mode
from engine.profile import Profile
from engine.simulator.host import SimulatedHost, Truth
from engine.snapshot import StepReport
from engine.store.state import StateStore
from engine.watcher import Watcher


@dataclass(slots=True)
class Episode:
    """Each list has an entry for each step; the inner lists have one for each VM."""

    reward: list[float] = field(default_factory=list)
    steady_reward: list[float] = field(default_factory=list)  # once caches are warm, with no noise
    late: list[list[bool]] = field(default_factory=list)
    throughput: list[list[float]] = field(default_factory=list)
    response_ms: list[list[float]] = field(default_factory=list)
    workload: list[str] = field(default_factory=list)
    changes: list[int] = field(default_factory=list)
    refusals: list[int] = field(default_factory=list)  # by the guard or by the host
    said_too_small: list[bool] = field(default_factory=list)
    decide_ms: list[float] = field(default_factory=list)


def run_episode(
    profile: Profile,
    agent: Agent,
    seed: int,
    steps: int,
    watch: Callable[[Truth], None] | None = None,
) -> Episode:
    """`profile` holds its simulation: see `simulated_profile`. `watch` follows each decision."""
    host, episode = SimulatedHost(profile, seed), Episode()
    judge = Judge(host.world)

    def record(report: StepReport) -> None:
        truth = host.truth
        assert truth is not None
        if watch:
            watch(truth)
        moment = truth.moment
        episode.reward.append(float(judge.reward(moment, truth.throughput, truth.response_ms)))
        episode.steady_reward.append(float(judge.steady_reward(moment, truth.sizes)))
        episode.late.append(np.asarray(judge.lateness(moment, truth.response_ms) > 0).tolist())
        episode.throughput.append(truth.throughput.tolist())
        episode.response_ms.append(truth.response_ms.tolist())
        phase = moment.workloads.phase
        episode.workload.append(phase.name or str(host.world.phases.index(moment.workloads)))
        episode.changes.append(sum(change.applied for change in report.changes))
        episode.refusals.append(sum(not change.applied for change in report.changes))
        alerts = report.snapshot.alerts
        if failure := next((alert for alert in alerts if alert.kind == "agent"), None):
            raise VconfError(f"seed {seed}: {failure.message}")
        episode.said_too_small.append(any(alert.kind == "too-small" for alert in alerts))
        episode.decide_ms.append(report.decide_ms or 0.0)

    async def run() -> None:
        store = StateStore(None)
        watcher = Watcher(profile, host, store)
        await watcher.start()
        await Controller(watcher, agent, "", Mode.AUTO, Services()).run(steps, record)
        store.close()

    anyio.run(run)
    return episode
