"""The control loop's view of power: watts and energy for the host and each VM."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Literal

import anyio
from pydantic import BaseModel, FiniteFloat, ValidationError

from engine.errors import VconfError
from engine.hosts.runner import Runner
from engine.observation import Observation
from engine.power.attribution import COMPONENTS, share_out
from engine.power.estimate import JOULES_PER_KWH, PowerEstimate, VmPower
from engine.power.features import FEATURES, Usage, read_usage
from engine.power.host_model import HostModel, SavedModel, load_start_model, usual_per_cpu
from engine.power.profiler import Profiler, start_profiler
from engine.power.retraining import Retrainer
from engine.power.settings import PowerSettings
from engine.samples import MAX_VMS, HostSample

MAX_REMEMBERED_VMS = 5 * MAX_VMS


class StoredPowerError(VconfError):
    """What `dump` once gave cannot be read."""


class SavedPower(BaseModel):
    version: Literal[1] = 1
    energy_kwh: dict[str, FiniteFloat] = {}  # the VM seen longest ago comes first
    per_cpu: dict[str, FiniteFloat] = {}
    model: SavedModel | None = None


class PowerMonitor:
    def __init__(
        self,
        settings: PowerSettings,
        stored: bytes | None = None,
        profiler: Profiler | None = None,
        retrainer: Retrainer | None = None,
    ) -> None:
        self._settings = settings
        self._profiler = profiler or Profiler()
        self._retrainer = retrainer
        self._start_model = load_start_model(settings)
        try:
            self._saved = SavedPower.model_validate_json(stored) if stored else SavedPower()
        except ValidationError as error:
            raise StoredPowerError(
                "the stored energy totals are damaged, or from a newer vconf; "
                "upgrade it, or use another --state-dir"
            ) from error
        self._saved.per_cpu = usual_per_cpu(self._start_model) | self._saved.per_cpu
        self._model: HostModel | None = None

    def annotate(self, sample: HostSample) -> HostSample:
        """Add the counters of `perf stat`, if the profile asks for them. Never waits."""
        return self._profiler.annotate(sample)

    def record(self, observation: Observation) -> PowerEstimate:
        """Learn from the span between two consecutive samples, and add up its energy."""
        model = self._model_for(observation.sample)
        model.seat([vm.name for vm in observation.guests])
        usage = read_usage(observation, self._saved.per_cpu, model.slots)
        self._saved.per_cpu = dict(usage.per_cpu)
        for measurement in self._profiler.measure(observation, usage):
            error_percent = model.learn(measurement)
            # On a virtual clock, the moment that a worker finished would change the run.
            if self._retrainer and not observation.sample.virtual_clock:
                self._retrainer.consider(model, measurement, error_percent)
        return self._estimate(observation, usage, charged_s=observation.span_s)

    def estimate(self, observation: Observation) -> PowerEstimate:
        """Changes nothing, so any span may be asked about."""
        slots = self._model_for(observation.sample).slots
        usage = read_usage(observation, self._saved.per_cpu, slots)
        return self._estimate(observation, usage, charged_s=0.0)

    def problems(self) -> tuple[str, ...]:
        failed = self._retrainer and self._retrainer.problem
        return (*self._profiler.problems(), *([f"power retraining: {failed}"] if failed else []))

    def dump(self) -> bytes:
        if self._model:
            self._saved.model = self._model.saved()
        return self._saved.model_dump_json().encode()

    def _model_for(self, sample: HostSample) -> HostModel:
        if self._model is None or self._model.cpus != sample.cpus:
            self._model = HostModel(
                self._settings, self._start_model, sample.cpus, self._saved.model
            )
        return self._model

    def _estimate(self, observation: Observation, usage: Usage, charged_s: float) -> PowerEstimate:
        model = self._model_for(observation.sample)
        power = model.current.power(usage.totals)
        shares = share_out(power.parts_w, usage)
        parts_by_vm = dict(zip(usage.guests, shares.tolist(), strict=False))
        if charged_s > 0:
            self._add_energy(parts_by_vm, charged_s)
        counted = {each.component for each in FEATURES if each.name in usage.counted}
        vms = {}
        for vm in observation.guests:
            parts = parts_by_vm.get(vm.name)
            named = zip(COMPONENTS, parts or (), strict=False)
            vms[vm.name] = VmPower(
                watts=sum(parts) if parts else None,
                parts_w={name: watts for name, watts in named if watts or name in counted},
                energy_kwh=self._saved.energy_kwh.get(vm.name, 0.0),
            )
        return PowerEstimate(
            watts=power.idle_watts + float(shares.sum()),
            idle_watts=power.idle_watts,
            other_watts=float(shares[len(usage.guests) :].sum()),
            vms=vms,
            calibrated=model.calibrated,
            basis=self._basis(model, usage, observation.sample),
            measured_watts=self._profiler.measured_watts(observation.sample),
            error_percent=model.current.error_percent,
        )

    def _add_energy(self, parts_by_vm: dict[str, list[float]], span_s: float) -> None:
        energy = self._saved.energy_kwh
        for name, parts_w in parts_by_vm.items():
            energy[name] = energy.pop(name, 0.0) + sum(parts_w) * span_s / JOULES_PER_KWH
        while len(energy) > MAX_REMEMBERED_VMS:
            del energy[next(iter(energy))]

    def _basis(self, model: HostModel, usage: Usage, sample: HostSample) -> str:
        # Until a meter has priced the other counters, only the model's own have a say.
        priced = usage.counted if model.current.readings else model.current.model.features
        labels = [f.label for f in FEATURES if f.name in usage.counted and f.name in priced]
        counters = f"from {', '.join(dict.fromkeys(labels)) or 'no counters yet'}"
        clauses = [model.label, self._profiler.meter_label(sample), counters]
        if self._retrainer and self._retrainer.outcome:
            clauses.append(self._retrainer.outcome)
        return "; ".join(clauses)


@asynccontextmanager
async def open_power(
    settings: PowerSettings, runner: Runner, stored: bytes | None
) -> AsyncIterator[PowerMonitor]:
    async with anyio.create_task_group() as tasks:
        retrainer = Retrainer(settings.retrain_error_percent, tasks)
        yield PowerMonitor(settings, stored, start_profiler(settings, runner, tasks), retrainer)
        tasks.cancel_scope.cancel()
