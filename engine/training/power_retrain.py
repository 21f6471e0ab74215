"""The worker process that retrains the power model: a request in a file, a reply on stdout."""

import os
import sys
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from engine.power.features import CPU_COLUMN, FEATURE_NAMES, FEATURES
from engine.power.host_model import Retrained, as_fitted
from engine.power.model import PowerModel
from engine.power.retraining import RetrainReply, RetrainRequest
from engine.training.power_export import export_model
from engine.training.power_fit import fit_model

MAX_HELD_OUT = 900
WARM_UP = 30  # readings that bring the new model's calibration up to date before it is judged


def retrain(request: RetrainRequest) -> RetrainReply:
    """Fit to the older readings, then replay the newest as the running model met them."""
    table = np.array(request.rows)
    totals, (watts, spans_s, old_errors) = table[:, :-3], table[:, -3:].T
    split = len(table) - min(len(table) // 4, MAX_HELD_OUT)
    features = totals[:split, : len(FEATURES)]
    used = np.count_nonzero(features, axis=0) > 0
    used[CPU_COLUMN] = True
    # A host that never rests says nothing of its idle power; keep the running estimate.
    anchors = max(split // 10, 2)
    rows = np.vstack([features[:, used], np.zeros((anchors, used.sum()))])
    targets = np.append(watts[:split], [max(request.idle_watts, 0.1 * watts.min())] * anchors)
    names = [name for name, is_used in zip(FEATURE_NAMES, used, strict=True) if is_used]
    content = export_model(fit_model(rows, targets), names)
    candidate = as_fitted(PowerModel(content, "the retrained power model"), request.cpus)
    replayed = range(max(split - WARM_UP, 0), len(table))
    errors = [candidate.learn(totals[row], watts[row], spans_s[row]) for row in replayed]
    return RetrainReply(
        retrained=Retrained(model=content, calibration=candidate.state()),
        old_error_percent=old_errors[split:].mean(),
        new_error_percent=float(np.mean(errors[split - len(table) :])),
    )


if __name__ == "__main__":
    os.nice(19)
    with threadpool_limits(1):
        asked = RetrainRequest.model_validate_json(Path(sys.argv[1]).read_bytes())
        print(retrain(asked).model_dump_json())
