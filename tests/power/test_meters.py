import base64
import os
import threading
from collections import deque
from contextlib import suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import anyio
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.errors import HostError
from engine.hosts.runner import Runner
from engine.power.alignment import Aligner, Reading
from engine.power.meters.commands import IpmiMeter, parse_dcmi, parse_watts
from engine.power.meters.feed import MeterFeed
from engine.power.meters.redfish import parse_redfish
from engine.power.meters.sysfs import HwmonMeter, RaplMeter
from engine.power.meters.wattsup import parse_record
from engine.power.monitor import PowerMonitor, open_power
from engine.power.perf_stat import parse_perf_line
from engine.power.profiler import Profiler
from engine.power.settings import PowerSettings
from engine.samples import Counter
from tests.power.hosts import observation_of

pytestmark = pytest.mark.anyio
RUNNER = Runner(timeout_s=60)
DCMI = "Current Power : 164 Watts\nPower Measurement : Active\n"
RECORD = "#d,-,18,1234,2301,536,_,_,_,_,_,_,_,_,_,_,_,_,_,_,_;"


async def until(condition):
    with anyio.fail_after(60):
        while not (result := condition()):  # noqa: ASYNC110
            await anyio.sleep(0.02)
    return result


async def first_watts(**table):
    async with open_power(PowerSettings.model_validate(table), RUNNER, None) as monitor:
        return await until(
            lambda: monitor.problems() or monitor.estimate(observation_of({})).measured_watts
        )


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Puts a script on PATH, in front of any real tool of that name."""
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def install(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)

    return install


def write_files(root, folders):
    for folder, files in folders.items():
        (root / folder).mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (root / folder / name).write_text(f"{content}\n")


def test_recorded_meter_output(shared):
    folder = shared / "samples/power"
    assert parse_dcmi((folder / "freeipmi_dcmi.txt").read_text()) == 164
    assert parse_dcmi((folder / "ipmitool_dcmi_power_reading.txt").read_text()) == 50
    assert parse_redfish((folder / "redfish_Power_kepler_mockup.json").read_text()) == 344


@pytest.mark.parametrize(
    ("name", "task_clock"),
    [("C_locale", [78.45, 25.4, 0, 15.05, 0, 7.14]), ("de_DE", [120.42, 0, 0, 14.38, 0, 7.14])],
)
def test_recorded_perf_output(shared, name, task_clock):
    lines = (shared / f"samples/power/perf_stat_I_{name}.csv").read_text().splitlines()
    counts = list(map(parse_perf_line, lines[2:]))
    assert [count.value for count in counts if count.event == "task-clock"] == task_clock
    assert {count.value for count in counts if count.event == "cycles"} == {None}


async def test_recorded_powercap_tree(shared, tmp_path):
    lines = (shared / "samples/power/powercap_procfs_fixture.tsv").read_text().splitlines()
    meter = RaplMeter(RUNNER, str(tmp_path), iter([0, 2]).__next__)
    for added_uj in (0, 80_000_000):
        for path, value in ((Path(line.split()[0]), line.split()[1]) for line in lines):
            content = int(value) + added_uj if path.name == "energy_uj" else value
            write_files(tmp_path, {path.parent.name: {path.name: content}})
        watts = await meter.read()
    assert watts == 80  # two packages of 40 W; the core lies inside one


@pytest.mark.parametrize(
    ("output", "watts"), [("212.5\n", 212.5), ("hello\n212,5 W\r\n", 212.5), (DCMI, 164)]
)
def test_a_commands_watts(output, watts):
    assert parse_watts(output) == watts


@pytest.mark.parametrize(
    "output", ["", "nan", "-5", "1,234", "0.2 kW", "error 500", DCMI.replace("Active", "Off")]
)
def test_other_output_is_not_watts(output):
    with pytest.raises(HostError):
        parse_watts(output)


@given(st.text() | st.text('#d,-;.0123456789<not counted>{}[]":W'))
def test_parsers_give_a_number_or_nothing(text):
    for parse in (parse_watts, parse_redfish, parse_record):
        with suppress(HostError):
            assert isinstance(parse(text), float | None)
    assert (count := parse_perf_line(text)) is None or count.time_s >= 0


async def test_ipmi_falls_back_to_freeipmi(program):
    program("ipmitool", "exit 1")
    program("ipmi-dcmi", f"echo '{DCMI}'")
    assert await first_watts(meter="ipmi") == 164


async def test_zero_is_unknown_and_a_failure_shows_no_argument():
    assert "means unknown" in (await first_watts(meter="command", command=["echo", "0"]))[0]
    (problem,) = await first_watts(meter="command", command=["false", "-P", "secret"])
    assert "false" in problem and "secret" not in problem


async def test_hwmon_reads_the_acpi_meter_and_not_the_gpu(tmp_path):
    acpi = {"name": "power_meter", "power1_average": 187000000, "power1_average_interval": 30000}
    gpu = {"name": "amdgpu", "power1_average": 9000000}
    write_files(tmp_path, {"hwmon0": gpu, "hwmon1/device": acpi})
    meter = HwmonMeter(RUNNER, "power_meter", str(tmp_path))
    assert (await meter.read(), meter.averaging_s) == (187, 30)
    with pytest.raises(HostError, match="no hwmon device"):
        await HwmonMeter(RUNNER, "other", str(tmp_path)).read()


async def test_rapl_wraps_and_counts_nothing_twice(tmp_path):
    zones = {  # name, first count and range in joules, watts
        "intel-rapl:0": ("package-0-die-0", 262100, 262143, 50),
        "intel-rapl:1": ("package-0-die-1", 262100, 262143, 50),
        "intel-rapl:0:0": ("core", 5, 262143, 30),
        "intel-rapl:0:1": ("dram", 65710, 65712, 7),
        "intel-rapl:a": ("package-1", 900, 262143, 20),
        "intel-rapl:a:1": ("dram", 10, 65712, 3),
        "intel-rapl:2": ("psys", 1, 262143, 120),
        "intel-rapl-mmio:0": ("package-0", 1, 262143, 50),
    }
    meter, readings = RaplMeter(RUNNER, str(tmp_path), iter([0, 2, 4]).__next__), []
    for seconds in (0, 2, 0):  # the last is a reset
        for folder, (name, start_j, range_j, watts) in zones.items():
            energy_uj = (start_j + watts * seconds) % range_j * 10**6
            files = {"name": name, "energy_uj": energy_uj, "max_energy_range_uj": range_j * 10**6}
            write_files(tmp_path, {folder: files})
        readings.append(await meter.read())
    assert readings == [None, 80, None] and "not wall power" in meter.label


async def test_wattsup_on_a_terminal():
    meter_end, host_end = os.openpty()

    async def answer():
        await anyio.wait_readable(meter_end)
        assert os.read(meter_end, 100) == b"#L,W,3,E,,2;"
        os.write(meter_end, f"01,536,_;\r\n\0{RECORD}\0\r\n".encode())

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(answer)
        assert await first_watts(meter="wattsup", device=os.ttyname(host_end)) == 123.4
        tasks.cancel_scope.cancel()
    os.close(meter_end)
    os.close(host_end)


async def test_redfish_logs_in(tmp_path):
    class Bmc(BaseHTTPRequestHandler):
        def do_GET(self):
            known = self.headers["Authorization"] == f"Basic {base64.b64encode(b'me:pw').decode()}"
            self.send_response(200 if known else 401)
            self.end_headers()
            self.wfile.write(b'{"PowerWatts": {"Reading": 374}}')

    with HTTPServer(("127.0.0.1", 0), Bmc) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        (tmp_path / "password").write_text("pw\r\n")
        table = {"meter": "redfish", "url": f"http://127.0.0.1:{server.server_port}/redfish/v1"}
        assert await first_watts(**table, user="me", password_file=tmp_path / "password") == 374
        assert "HTTP 401" in (await first_watts(**table))[0]
        server.shutdown()


async def test_a_meter_that_raises_anything_is_a_problem_and_not_the_end():
    settings = PowerSettings(meter="redfish", url="http://127.0.0.1:99999/Power")
    async with open_power(settings, RUNNER, None) as power:
        await until(power.problems)
        assert power.problems()[0].startswith("power meter: ")


def test_a_reading_waits_for_its_counters_and_skips_gaps():
    aligner, readings = Aligner(), deque([Reading(-20, -5, 90), Reading(5, 20, 150)])
    aligner.add_counters(0, 10, np.array([30.0]))
    assert aligner.take(readings) == [] and len(readings) == 1
    aligner.add_counters(10, 30, np.array([60.0]))
    (measurement,) = aligner.take(readings)
    assert (measurement.totals[0], measurement.watts) == (50, 150)


@pytest.mark.parametrize(("delay_s", "aligned"), [(20, True), (0, False)])
def test_a_late_averaging_meter_calibrates_once_its_delay_is_known(delay_s, aligned):
    settings = PowerSettings(meter="ipmi", meter_delay=delay_s, meter_averaging=10)
    now_s, cpus = 0, np.random.default_rng(0).uniform(0, 8, 40).repeat(10)
    feed = MeterFeed(IpmiMeter(RUNNER), settings, lambda: now_s)
    monitor = PowerMonitor(settings, profiler=Profiler(feed))
    for step in range(15, len(cpus)):
        now_s = 2 * step
        feed.report(100 + 20 * cpus[step - 14 : step - 9].mean())
        estimate = monitor.record(observation_of({"a": cpus[step]}, span_s=2))
    assert (estimate.error_percent < 1) == aligned
    now_s += 60
    assert monitor.estimate(observation_of({})).measured_watts is None


@pytest.mark.parametrize("value", ["500", "<not supported>"])
async def test_perf_stat_adds_counters_or_says_why_not(program, tmp_path, value):
    lines = f'echo " $n.0;{value};;cpu_core/cycles:GH/;1;100.00;;"; ' * 2
    program("perf", f"for n in $(seq 600); do {lines} sleep 0.1; done")
    (tmp_path / "a.pid").write_text("1")
    settings = PowerSettings(perf_stat=True, pid_file=f"{tmp_path}/{{name}}.pid")
    sample = observation_of({"a": 1}).sample
    async with open_power(settings, RUNNER, None) as monitor:
        await until(lambda: monitor.annotate(sample).vms[0].counters or monitor.problems())
        later = monitor.annotate(replace(sample, time_s=3)).vms[0].counters
        if value == "500":
            assert later == {Counter.CYCLES: 3000}
        else:
            assert not later and "no hardware counters" in monitor.problems()[0]
