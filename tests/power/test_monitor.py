import subprocess
import sys

import anyio
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from engine.errors import InputError
from engine.power import retraining
from engine.power.host_model import Retrained
from engine.power.monitor import PowerMonitor, StoredPowerError
from engine.power.retraining import Retrainer
from engine.power.settings import PowerSettings
from engine.samples import Counter
from engine.training.power_export import export_model
from engine.training.power_fit import fit_model
from tests.benchmarks.power_attribution import attribution_errors, recovery_minutes
from tests.power.hosts import observation_of

STATED = PowerSettings(idle_watts=100, peak_watts=300)
RATES = st.dictionaries(st.sampled_from(Counter), st.floats(0, 8) | st.floats(0, 1e300))


def metered(count, watts_of, settings=None, **options):
    monitor = PowerMonitor(settings or PowerSettings())
    for step in range(count):
        cpus = step * 3 % 8
        estimate = monitor.record(observation_of({"a": cpus}, watts_of(step, cpus), **options))
    return monitor, estimate


def test_without_a_meter_the_profile_sets_the_scale():
    monitor = PowerMonitor(STATED)
    rest, full = (monitor.estimate(observation_of({"a": cpus}, 0.0)) for cpus in (0, 8))
    assert (rest.watts, full.watts) == pytest.approx((100, 300), abs=1)
    assert (rest.vms["a"].watts, rest.other_watts, rest.measured_watts) == (0, 0, None)
    assert not full.calibrated and "uncalibrated" in full.basis
    assert "guessed" in PowerMonitor(PowerSettings()).estimate(observation_of({})).basis


def test_dom0_is_other_and_unknown_is_not_zero():
    vms = {"Domain-0": 1, "busy": {Counter.CPU: 1, Counter.DISK_BYTES: 1e8}, "new": {}}
    estimate = PowerMonitor(STATED).record(observation_of(vms))
    assert list(estimate.vms) == ["busy", "new"] and estimate.vms["new"].watts is None
    parts = estimate.vms["busy"].parts_w
    assert list(parts) == ["cpu", "disk"] and parts["disk"] > 0
    assert estimate.other_watts == pytest.approx(parts["cpu"])


@given(st.lists(st.tuples(st.lists(RATES, max_size=3), RATES, st.floats(0, 2e6)), max_size=6))
def test_the_parts_add_up_and_none_is_negative(history):
    monitor = PowerMonitor(PowerSettings())
    for vms, other, watts in history:
        named = {"idle": 0.0} | {f"vm{index}": rates for index, rates in enumerate(vms)}
        estimate = monitor.record(observation_of(named, watts, other=other))
        parts = [watts for vm in estimate.vms.values() for watts in vm.parts_w.values()]
        parts += [estimate.idle_watts, estimate.other_watts]
        assert min(parts) >= 0 and sum(parts) == pytest.approx(estimate.watts)
        assert estimate.vms["idle"].watts == 0
    PowerMonitor(PowerSettings(), monitor.dump())


def test_energy_and_calibration_survive_a_restart():
    monitor, last = metered(12, lambda step, cpus: 140 + 10 * cpus)
    hour = observation_of({"a": 4}, span_s=3600)
    restarted = PowerMonitor(PowerSettings(), monitor.dump())
    assert restarted.estimate(hour).watts == pytest.approx(180, abs=1)
    vm = restarted.record(hour).vms["a"]
    assert vm.energy_kwh == pytest.approx(last.vms["a"].energy_kwh + vm.watts / 1000)
    other_meter = PowerMonitor(PowerSettings(meter="rapl"), monitor.dump()).estimate(hour)
    assert not other_meter.calibrated
    assert other_meter.vms["a"].energy_kwh == last.vms["a"].energy_kwh
    with pytest.raises(StoredPowerError):
        PowerMonitor(PowerSettings(), b'{"version": 2}')


@pytest.mark.parametrize("settings", [PowerSettings(), STATED])
@pytest.mark.parametrize("idle_w", [6, 900])
def test_a_few_readings_correct_a_wild_start(settings, idle_w):
    _, estimate = metered(15, lambda step, cpus: idle_w * (1 + cpus / 8), settings)
    assert estimate.calibrated and estimate.error_percent < 5
    assert estimate.idle_watts == pytest.approx(idle_w, rel=0.25)


@pytest.mark.parametrize("glitch_w", [0, 1, 65535])
def test_one_wild_reading_changes_little(glitch_w):
    monitor, _ = metered(20, lambda step, cpus: glitch_w if step == 19 else 140 + 10 * cpus)
    assert monitor.estimate(observation_of({"a": 4})).watts == pytest.approx(180, rel=0.02)


def test_a_steady_host_stays_sound_for_long():
    monitor, rng = PowerMonitor(PowerSettings()), np.random.default_rng(0)
    for _ in range(1500):
        estimate = monitor.record(observation_of({"a": 3}, rng.normal(200, 2), span_s=3600))
    assert estimate.watts == pytest.approx(200, rel=0.02) and 90 < estimate.idle_watts < 180


def test_a_new_vm_does_not_inherit_the_cost_of_an_old_one():
    monitor, rng = PowerMonitor(STATED), np.random.default_rng(0)
    for hot, cool in rng.uniform(0, 4, (40, 2)):
        monitor.record(observation_of({"hot": hot, "cool": cool}, 100 + 30 * hot + 15 * cool))
    vms = monitor.estimate(observation_of({"hot": 2, "cool": 2})).vms
    assert (vms["hot"].watts, vms["cool"].watts) == pytest.approx((60, 30), abs=4)
    vms = monitor.record(observation_of({f"new{index}": 0.2 for index in range(16)})).vms
    assert len({round(vm.watts, 6) for vm in vms.values()}) == 1


@pytest.mark.anyio
@pytest.mark.parametrize("hidden", [(), ("counters",)])
async def test_attribution_beats_both_baselines(hidden):
    ours, cpu_split, paper_sum = await attribution_errors(0, 4, hidden, idle_stated=True)
    assert ours < min(cpu_split, paper_sum)


@pytest.mark.anyio
async def test_it_recovers_from_a_shift_in_ten_minutes():
    assert 1 < max(await recovery_minutes(0, 1.2)) <= 10


def test_the_profiles_model_is_used_even_without_its_counters(tmp_path):
    path, cpu = tmp_path / "host.onnx", np.linspace(0, 100, 60)
    fitted = fit_model(np.column_stack([cpu, cpu * 2e8]), 50 + cpu)
    path.write_bytes(export_model(fitted, ["cpu_util", "cycles"]))
    estimate = PowerMonitor(PowerSettings(model=path)).record(observation_of({"a": 4}))
    assert estimate.calibrated and estimate.watts == pytest.approx(100, abs=1)
    path.write_bytes(export_model(fitted, ["cpu_util", "fan_rpm"]))
    with pytest.raises(InputError, match="fan_rpm"):
        PowerMonitor(PowerSettings(model=path))


async def run_with_worker(virtual_clock=False):
    """The host has a step in its curve, which only an SVR can follow."""
    async with anyio.create_task_group() as tasks:
        retrainer = Retrainer(5.0, tasks)
        monitor = PowerMonitor(PowerSettings(), retrainer=retrainer)
        for step in range(retraining.MIN_READINGS):
            cpus = step * 3 % 8
            watts = 100 + 5 * cpus + 60 * (cpus > 3)
            monitor.record(observation_of({"a": cpus}, watts, virtual_clock=virtual_clock))
    return monitor


@pytest.mark.anyio
async def test_a_better_svr_from_the_worker_is_kept_until_it_falls_behind():
    monitor = await run_with_worker()
    past_step = observation_of({"a": 5})
    assert "retraining won" in monitor.estimate(past_step).basis
    restarted = PowerMonitor(PowerSettings(), monitor.dump()).estimate(past_step)
    in_line = (await run_with_worker(virtual_clock=True)).estimate(past_step)
    assert "SVR trained" in restarted.basis
    assert abs(restarted.watts - 185) < abs(in_line.watts - 185) / 2
    monitor = PowerMonitor(PowerSettings(), monitor.dump())
    for cpus in [3, 5, 1, 7] * 10:  # the step in the curve goes away
        estimate = monitor.record(observation_of({"a": cpus}, 95 + 16 * cpus))
    assert "generic" in estimate.basis


@pytest.mark.anyio
async def test_a_worse_model_is_dropped(monkeypatch):
    monitor, _ = metered(1, lambda step, cpus: 100)
    state = monitor._model.saved().calibration
    reply = retraining.RetrainReply(
        retrained=Retrained(model=b"", calibration=state), old_error_percent=2, new_error_percent=3
    )
    monkeypatch.setattr(retraining, "WORKER", ("sh", "-c", 'echo "$0"', reply.model_dump_json()))
    basis = (await run_with_worker()).estimate(observation_of({"a": 4})).basis
    assert "lost: 3.0% against 2.0%" in basis and "generic" in basis


@pytest.mark.anyio
async def test_a_failing_worker_is_reported_and_a_virtual_clock_starts_none(monkeypatch):
    monkeypatch.setattr(retraining, "WORKER", ("sh", "-c", "echo no memory >&2; exit 1"))
    assert (await run_with_worker()).problems() == ("power retraining: no memory",)
    assert (await run_with_worker(virtual_clock=True)).problems() == ()


def test_the_monitor_loads_no_training_library():
    code = (
        "import sys, engine.power.monitor; print({'sklearn', 'scipy', 'onnx'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"idle_watts": 200, "peak_watts": 100}, "above idle_watts"),
        ({"meter": "Redfish"}, "needs the key url"),
        ({"command": ["plug"]}, 'goes with meter = "command"'),
        ({"meter": "redfish", "url": "http://bmc/x", "user": "a", "password_file": "p"}, "https"),
    ],
)
def test_settings_that_disagree_are_refused(table, message):
    with pytest.raises(ValidationError, match=message):
        PowerSettings.model_validate(table)
