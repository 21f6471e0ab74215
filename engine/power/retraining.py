"""Decides when to train an SVR on this host's readings, and has a worker process do it."""

import subprocess
import sys
import tempfile
from collections import deque

import anyio
import numpy as np
from anyio.abc import TaskGroup
from pydantic import BaseModel, ValidationError

from engine.power.alignment import Measurement
from engine.power.features import FEATURES, VM_SLOTS
from engine.power.host_model import HostModel, Retrained

MIN_READINGS = 60
MAX_READINGS = 8000
MIN_PAUSE_S, MAX_PAUSE_S = 600.0, 6 * 3600.0
CLEARLY_BETTER = 0.9  # a smaller gain on one stretch of readings is mostly luck
WORKER_TIMEOUT_S = 600.0
# -P keeps the current folder's files from being imported.
WORKER = (sys.executable, "-P", "-m", "engine.training.power_retrain")


class RetrainRequest(BaseModel):
    cpus: int
    idle_watts: float
    rows: list[list[float]]  # the totals, the watts, the span and the running model's error


class RetrainReply(BaseModel):
    retrained: Retrained
    old_error_percent: float
    new_error_percent: float


class Retrainer:
    def __init__(self, threshold_percent: float, tasks: TaskGroup) -> None:
        self.problem: str | None = None
        self.outcome: str | None = None
        self.running = False
        self._threshold_percent = threshold_percent
        self._tasks = tasks
        self._rows: deque[list[float]] = deque(maxlen=MAX_READINGS)
        self._since_s = 0.0
        self._pause_s = MIN_PAUSE_S
        self._readings = 0
        self._next_readings = MIN_READINGS

    def consider(self, model: HostModel, measurement: Measurement, error_percent: float) -> None:
        """Retrain when the error passes the threshold, and whenever the readings have doubled."""
        features = measurement.totals.tolist()
        self._rows.append([*features, measurement.watts, measurement.span_s, error_percent])
        self._since_s += measurement.span_s
        self._readings += 1
        if self.running or len(self._rows) < MIN_READINGS:
            return
        inaccurate = (model.current.error_percent or 0.0) > self._threshold_percent
        grown = self._readings >= self._next_readings and self._since_s >= MIN_PAUSE_S
        if grown or (inaccurate and self._since_s >= self._pause_s):
            self._next_readings = 2 * self._readings
            self.running, self._since_s = True, 0.0
            self._tasks.start_soon(self._retrain, model)

    async def _retrain(self, model: HostModel) -> None:
        idle_watts = model.current.power(np.zeros(len(FEATURES) + VM_SLOTS)).idle_watts
        request = RetrainRequest.model_construct(
            cpus=model.cpus, idle_watts=idle_watts, rows=list(self._rows)
        )
        self._pause_s = min(2 * self._pause_s, MAX_PAUSE_S)
        try:
            # A file, since writing to the pipe of a worker that has died would raise.
            with anyio.fail_after(WORKER_TIMEOUT_S), tempfile.NamedTemporaryFile() as file:
                file.write(request.model_dump_json().encode())
                file.flush()
                done = await anyio.run_process([*WORKER, file.name], start_new_session=True)
            reply = RetrainReply.model_validate_json(done.stdout)
        except subprocess.CalledProcessError as error:
            last_line = error.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            self.problem = f"{last_line:.200}" or f"exit status {error.returncode}"
        except (OSError, ValidationError) as error:  # a timeout is an OSError
            self.problem = f"the worker gave no model ({type(error).__name__})"
        else:
            self._judge(model, reply)
        self.running = False

    def _judge(self, model: HostModel, reply: RetrainReply) -> None:
        better = reply.new_error_percent < CLEARLY_BETTER * reply.old_error_percent
        if better:
            model.adopt(reply.retrained)
            self._pause_s = MIN_PAUSE_S
        self.problem = None
        self.outcome = (
            f"last retraining {'won' if better else 'lost'}: "
            f"{reply.new_error_percent:.1f}% against {reply.old_error_percent:.1f}%"
        )
