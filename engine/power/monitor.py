"""The control loop's view of power: watts and energy for the host and each VM."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Literal

from pydantic import BaseModel, ValidationError

from engine.errors import VconfError
from engine.hosts.runner import Runner
from engine.observation import Observation
from engine.power.attribution import COMPONENTS, share_out
from engine.power.estimate import PowerEstimate, VmPower
from engine.power.features import FEATURES, Usage, read_usage
from engine.power.host_model import HostModel, SavedModel, load_start_model, usual_per_cpu
from engine.power.settings import PowerSettings
from engine.samples import HostSample

JOULES_PER_KWH = 3.6e6


class SavedPower(BaseModel):
    version: Literal[1] = 1
    energy_kwh: dict[str, float] = {}
    per_cpu: dict[str, float] = {}
    model: SavedModel | None = None


class PowerMonitor:
    def __init__(self, settings: PowerSettings, stored: bytes | None) -> None:
        self._settings = settings
        self._start_model = load_start_model(settings)
        try:
            self._saved = SavedPower.model_validate_json(stored) if stored else SavedPower()
        except ValidationError as error:
            raise VconfError(
                "the stored energy totals are from another version of vconf; "
                "upgrade it, or use another --state-dir"
            ) from error
        self._saved.per_cpu = usual_per_cpu(self._start_model) | self._saved.per_cpu
        self._model: HostModel | None = None

    def annotate(self, sample: HostSample) -> HostSample:
        return sample

    def record(self, observation: Observation) -> PowerEstimate:
        usage = read_usage(observation, self._saved.per_cpu)
        self._saved.per_cpu = dict(usage.per_cpu)
        if observation.sample.watts and observation.span_s > 0:
            model = self._model_for(observation.sample)
            model.learn(usage.totals, observation.sample.watts, observation.span_s)
        return self._estimate(observation, usage, observation.span_s)

    def estimate(self, observation: Observation) -> PowerEstimate:
        return self._estimate(observation, read_usage(observation, self._saved.per_cpu), 0.0)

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
        energy = self._saved.energy_kwh
        counted = {each.component for each in FEATURES if each.name in usage.counted}
        vms = {vm.name: VmPower(None, {}, energy.get(vm.name, 0.0)) for vm in observation.guests}
        for name, parts in zip(usage.guests, shares.tolist(), strict=False):
            watts = sum(parts)
            if charged_s > 0:
                energy[name] = energy.get(name, 0.0) + watts * charged_s / JOULES_PER_KWH
            named = {c: w for c, w in zip(COMPONENTS, parts, strict=True) if w or c in counted}
            vms[name] = VmPower(watts, named, energy.get(name, 0.0))
        return PowerEstimate(
            watts=power.idle_watts + float(shares.sum()),
            idle_watts=power.idle_watts,
            other_watts=float(shares[len(usage.guests) :].sum()),
            vms=vms,
            calibrated=model.calibrated,
            basis=model.label,
            measured_watts=observation.sample.watts or None,
            error_percent=model.current.error_percent,
        )


@asynccontextmanager
async def open_power(
    settings: PowerSettings, runner: Runner, stored: bytes | None
) -> AsyncIterator[PowerMonitor]:
    yield PowerMonitor(settings, stored)
