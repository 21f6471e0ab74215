"""The arithmetic of a weighted, work-conserving scheduler."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from engine.arrays import Floats

MOST_PIECES = 16


def available_cpus(
    demand: Floats, weight: Floats, cpus: float | Floats, own_weight: Floats | None = None
) -> Floats:
    """What each VM (last axis) would get if it alone were insatiable.

    On 4 CPUs with equal weights, demands of 1 and 9 give 2 and 3. Exact up to 15 VMs, and
    slightly low beyond. With `own_weight`, each VM in turn is also the only one to change weight.
    """
    count = demand.shape[-1]
    order = np.argsort(demand / weight, axis=-1)
    rank = np.argsort(order, axis=-1)
    start = np.zeros((*demand.shape[:-1], 1))
    demand_below, weight_below = (
        np.concatenate([start, np.take_along_axis(each, order, -1).cumsum(-1)], -1)
        for each in (demand, weight)
    )
    # Suppose that the k least hungry VMs are satisfied and the rest share what is left. Every k
    # gives a lower bound, and the right k gives the answer.
    satisfied = _pieces(count)
    left = (cpus - demand_below[..., satisfied])[..., None]
    rivals = (weight_below[..., -1:] - weight_below[..., satisfied])[..., None]
    own = rank[..., None, :] < satisfied[:, None]
    own_weight = weight if own_weight is None else own_weight
    sharers = rivals - ~own * weight[..., None, :] + own_weight[..., None, :]
    available: Floats = own_weight * ((left + own * demand[..., None, :]) / sharers).max(axis=-2)
    return available


@cache
def _pieces(count: int) -> NDArray[np.int64]:
    return np.linspace(0, count, min(count + 1, MOST_PIECES)).round().astype(np.int64)
