"""The reward of section 3.2, in its strict and its soft form."""

from collections.abc import Sequence
from statistics import geometric_mean

from engine.agents.interface import Situation
from engine.agents.paper.settings import SlaForm
from engine.profile import Profile
from engine.reward import Score

MOST_REWARD = 100.0  # only a wrong `reference_throughput` or a lying probe gives more


def weighted_reward(scores_and_weights: Sequence[tuple[Score, float]], form: SlaForm) -> float:
    """The n-th root of the product of weight x score, or -1 if a score is not positive.

    Scores 1.0 and 0.25 give 0.5. The soft form takes no penalty off a score, and divides the
    reward by its square instead: with one VM 10% late, that 0.5 becomes 0.41 and not -1.
    """
    terms, leniency = [], 1.0
    for score, weight in scores_and_weights:
        value = score.value or 0.0
        if form == "soft" and score.penalty:
            value, leniency = value + score.penalty, leniency / score.penalty / score.penalty
        terms.append(weight * value)
    return geometric_mean(terms) * leniency if min(terms) > 0 else -1.0


def observed_reward(situation: Situation, profile: Profile, form: SlaForm) -> float | None:
    """A VM's weight is its `priority`, and tiers count once. None if no VM has a score."""
    applications = {
        profile.settings_for(guest.name).app or (guest.name,): guest.standing
        for guest in situation.guests
        if guest.standing.score.value is not None
    }.values()
    if not applications:
        return None
    # Weights only scale the reward: relative ones keep it where the networks can reach it.
    unit = geometric_mean(each.priority for each in applications)
    reward = weighted_reward([(each.score, each.priority / unit) for each in applications], form)
    return min(reward, MOST_REWARD)
