import os
import signal
from dataclasses import replace
from types import SimpleNamespace

import anyio
import pytest

from engine.commands import PinVm, latest_snapshot
from engine.errors import VconfError
from engine.profile import load_profile
from engine.reward import Basis, Score
from engine.samples import Obstacles, Resource
from engine.setup.calibration import (
    Calibration,
    make_plan,
    reference_throughput,
    stepping_controller,
)
from engine.setup.calibration_plan import plan_calibration
from engine.setup.survey import survey_host

pytestmark = pytest.mark.anyio

UP = ["memory_mib 2816", "vcpus 4", "weight 1024"]  # all free memory but the reserve
BACK = ["memory_mib 1024", "vcpus 2", "weight 256"]


async def calibrate(bench, meanwhile=lambda: None):
    """The calibration, what it said, and the VM afterwards."""
    profile, said = load_profile(str(bench.profile)), []

    def say(message):
        said.append(message)
        if message.startswith("1/"):
            meanwhile()

    plan = await make_plan(profile, None, "web")
    async with stepping_controller(profile, None) as connection:
        calibration = Calibration(connection, plan, say)
        try:
            await calibration.run(3, profile.interval_s)
        except VconfError as error:
            said.append(str(error))
        return calibration, "\n".join(said), (await latest_snapshot(connection)).vms[0]


def test_it_asks_measures_and_restores(bench):
    declined = bench.vconf("calibrate", "web", typed="\n")
    assert (declined.returncode, bench.writes) == (1, [])
    assert "memory 1024 -> 2816" in declined.stderr
    done = bench.vconf("calibrate", "web", "--for", "1s", typed="y\n")
    assert (done.returncode, done.stdout.strip()) == (0, "[vm.web]\nreference_throughput = 400")
    assert bench.writes == UP + BACK


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGHUP])
def test_a_signal_restores(bench, stop):
    process = bench.start("calibrate", "web", "--yes")
    bench.wait_for_writes(3)
    for _ in range(2):
        os.killpg(process.pid, stop)  # as a terminal does
    _, messages = process.communicate(timeout=120)
    assert (process.returncode, bench.writes) == (1, UP + BACK)
    assert "Traceback" not in messages


async def test_beside_a_running_controller_pins_are_left_as_found(bench):
    async with stepping_controller(load_profile(str(bench.profile)), None) as running:
        await running.send(PinVm("web", Resource.WEIGHT, 5000))
        pins = (await latest_snapshot(running)).vms[0].pins
        calibration, _, _ = await calibrate(bench)
        after = await latest_snapshot(running)
    assert calibration.restored
    assert after.vms[0].pins == pins
    assert bench.writes == UP[:2] + BACK[:2]
    assert [f"{each.resource} {each.new}" for each in after.recent_changes] == bench.writes


async def test_memory_that_the_guest_has_come_to_use_is_not_taken_back(bench):
    calibration, said, web = await calibrate(bench, lambda: bench.set("used_mib", 1500))
    assert not calibration.restored
    assert "memory: not back to 1024" in said
    assert (web.memory_mib, web.vcpus, web.pins) == (pytest.approx(1650, abs=1), 2, {})


async def test_somebody_elses_change_meanwhile_stays(bench):
    _, said, web = await calibrate(bench, lambda: bench.set("weight", 77))
    assert "someone else" in said
    assert (web.memory_mib, web.weight, list(web.pins)) == (1024, 77, [Resource.WEIGHT])


async def test_a_refusal_halfway_undoes_the_rest(bench):
    (bench.folder / "refuse-vcpus-4").touch()
    calibration, said, web = await calibrate(bench)
    assert "no can do" in said
    assert calibration.restored
    assert (web.memory_mib, web.vcpus, web.weight, web.pins) == (1024, 2, 256, {})


async def test_a_guest_that_does_not_comply_is_named(bench, monkeypatch):
    monkeypatch.setattr("engine.setup.calibration.PATIENCE_S", 0.5)
    (bench.folder / "ignore-vcpus-2").touch()
    calibration, said, web = await calibrate(bench)
    assert not calibration.restored
    assert "vCPUs: not back to 2: it was requested, but the guest still has 4" in said
    assert (web.memory_mib, web.weight, web.pins) == (1024, 256, {})


async def test_what_could_not_be_taken_back_is_not_given(bench):
    bench.set("used_mib", None)
    profile = load_profile(str(bench.profile))
    (web,) = (await survey_host(profile)).guests
    async with stepping_controller(profile, None) as connection:
        hvm = replace(web, obstacles=Obstacles(vcpu_remove="cannot unplug"))
        plan = await plan_calibration(connection, hvm)
    assert [each.resource for each in plan.raises] == [Resource.WEIGHT]


@pytest.mark.parametrize(
    ("top", "web", "name", "cause"),
    [
        ("", "", "wbe", "did you mean 'web'"),
        ("", "managed = false", "web", "managed = false"),
        ('mode = "watch"', "", "web", "watch mode"),
    ],
)
def test_refusals(bench, top, web, name, cause):
    bench.configure(top, web)
    with pytest.raises(VconfError, match=cause):
        anyio.run(make_plan, load_profile(str(bench.profile)), None, name)
    assert bench.writes == []


def test_the_reference_lasts_two_intervals_within_the_sla():
    def intervals(*throughputs, penalty=0.0):
        score = Score(Basis.MEASURED, 1, penalty)
        return [SimpleNamespace(throughput=each, score=score) for each in throughputs]

    assert reference_throughput(intervals(500, 900, 700, 750)) == 700
    assert reference_throughput(intervals(500, 500) + intervals(900, 900, penalty=2)) == 500
    with pytest.raises(VconfError, match="missed its SLA"):
        reference_throughput(intervals(900, 900, penalty=2))
    with pytest.raises(VconfError, match="no steady requests"):
        reference_throughput(intervals(0, 900, None))
