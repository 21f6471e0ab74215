"""The true reward of configurations, many at a time."""

import numpy as np

from engine.arrays import Floats
from engine.simulator.world import Moment, Sizes, World


class Judge:
    """Scores as engine.reward does, against each VM's throughput with ample resources."""

    def __init__(self, world: World) -> None:
        settings = [world.profile.settings_for(name) for name in world.names]
        same_app = world.machine.same_app
        tiers = np.eye(len(settings)) + (0 if same_app is None else same_app) > 0
        own_sla_ms = np.array([each.sla_ms or np.inf for each in settings])
        self.sla_ms: Floats = np.where(tiers, own_sla_ms, np.inf).min(axis=1)
        self.priority = np.array([each.priority for each in settings])
        self._exponents = (tiers * self.priority).max(axis=1) / tiers.sum(axis=1)

    def reward(self, moment: Moment, throughput: Floats, response_ms: Floats) -> Floats:
        late = self.lateness(moment, response_ms).any(axis=-1)
        return np.where(late, -1.0, np.exp(self._log_score(moment, throughput)))

    def steady_reward(self, moment: Moment, sizes: Sizes) -> Floats:
        outcome = moment.run(sizes).outcome
        return self.reward(moment, outcome.throughput, 1000 * outcome.response_s)

    def merit(self, moment: Moment, sizes: Sizes) -> Floats:
        """Ranks as the reward does, but also tells near misses from far ones."""
        outcome = moment.run(sizes).outcome
        lateness = self.lateness(moment, 1000 * outcome.response_s).sum(axis=-1)
        merit: Floats = self._log_score(moment, outcome.throughput) - 10 * (
            lateness + (lateness > 0)
        )
        return merit

    def lateness(self, moment: Moment, response_ms: Floats) -> Floats:
        """log(response / SLA) where that is positive, else 0."""
        lateness: Floats = np.log(np.maximum(response_ms / self.sla_ms, 1))
        return lateness * (moment.load.clients > 0)

    def _log_score(self, moment: Moment, throughput: Floats) -> Floats:
        exponents = self._exponents * (moment.load.clients > 0)
        scores = np.maximum(throughput / moment.unhindered.throughput, 1e-12)
        return np.asarray(np.log(scores) @ exponents / max(exponents.sum(), 1e-12))
