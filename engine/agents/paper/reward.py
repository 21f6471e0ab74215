"""The reward of section 3.2, in its strict and its soft form."""

import statistics
from collections.abc import Sequence

from engine.agents.interface import Situation
from engine.profile import Profile
from engine.scoring import Standing


def weighted_reward(standings: Sequence[Standing], soft: bool) -> float | None:
    """The n-th root of the product of weight x score, where a VM's weight is its `priority`.

    Scores 1.0 and 0.25 give 0.5. A broken SLA gives -1, or in the soft form, for a lone
    application, -0.09 when it is 10% late and -0.9 at ten times its SLA.
    """
    scored = [(each, each.score.value) for each in standings if each.score.value is not None]
    if not scored:
        return None
    if all(score > 0 for _, score in scored):
        return statistics.geometric_mean(each.priority * score for each, score in scored)
    penalties = [each.score.penalty or float(score > 0) for each, score in scored]
    if not (soft and all(penalties)):  # with no penalty to go by, it was starved into silence
        return -1.0
    return 1 / statistics.geometric_mean(penalties) - 1


def observed_reward(situation: Situation, profile: Profile) -> float | None:
    """Tiers count once. Dividing by the mean weight keeps rewards from -1 to 1 and in order."""
    applications = {
        profile.settings_for(guest.name).app or (guest.name,): guest.standing
        for guest in situation.guests
        if guest.standing.score.value is not None
    }
    reward = weighted_reward(list(applications.values()), profile.paper.sla == "soft")
    if reward is None or reward <= 0:
        return reward
    return reward / statistics.geometric_mean(each.priority for each in applications.values())
