import os
import subprocess
import sys
from dataclasses import replace

import pytest

from engine.errors import HostError, InputError
from engine.probes import probe as probe_module
from engine.probes.collector import open_probes
from engine.probes.probe import Probe
from engine.probes.reading import GuestMemory, Reading, Requests, Source, Timings
from engine.probes.settings import ProbeSettings
from tests.probes.support import SAMPLE, WEB, profile_with, web_when

pytestmark = pytest.mark.anyio

READS_A_FILE = 'kind = "command"\ncommand = ["cat", "figures.json"]\nevery = "50ms"'


class Scripted(Source):
    """A source, and the clock of the probe that reads it every 2 s."""

    def __init__(self, monkeypatch):
        self.now_s = 0.0
        self.probe = Probe(self, ProbeSettings(kind="command", command=["true"]), 2, 120)
        monkeypatch.setattr(probe_module, "steady_time_s", lambda: self.now_s)

    async def gives(self, *readings):
        for self.reading in readings:
            self.now_s += 2
            await self.probe.poll()

    async def read(self):
        if isinstance(self.reading, Exception):
            raise self.reading
        return self.reading

    async def aclose(self):
        pass

    def figures(self, window_s):
        web = self.probe.annotate(WEB, window_s)
        return web.throughput, web.response_ms


def served(count, each_ms):
    return Reading(Requests(Timings(count, count * each_ms)))


async def test_figures_cover_the_trailing_window(monkeypatch):
    source = Scripted(monkeypatch)
    await source.gives(served(999, 999))
    assert source.figures(60) == (None, None)
    await source.gives(served(60, 10), served(20, 50), served(0, 0))
    assert source.figures(2) == (0, None)
    assert source.figures(3) == pytest.approx((10 / 3, 50))
    assert source.figures(60) == pytest.approx((80 / 6, 20))


async def test_time_that_was_not_seen_is_not_idle_time(monkeypatch):
    source = Scripted(monkeypatch)
    await source.gives(served(0, 0), served(20, 5), RuntimeError("hunter2"))
    assert (source.figures(60), source.probe.problem) == ((None, None), "unexpected RuntimeError")
    await source.gives(served(999, 5), Reading(None), served(20, 5))
    assert (source.figures(60), source.probe.problem) == ((10, 5), None)


async def test_old_figures_lapse(monkeypatch):
    source = Scripted(monkeypatch)
    await source.gives(served(0, 0), served(20, 5))
    source.now_s += 7
    assert (source.figures(2), source.probe.problem) == ((None, None), "slow to answer")


async def test_the_hypervisors_memory_figure_comes_first(monkeypatch):
    source = Scripted(monkeypatch)
    await source.gives(Reading(memory=GuestMemory(300)))
    reported = replace(WEB, available_memory_mib=100)
    assert source.probe.annotate(reported, 2) == reported
    await source.gives(Reading(memory=GuestMemory(WEB.memory_mib + 1)))
    assert source.probe.annotate(WEB, 2).available_memory_mib is None


async def test_a_command_that_prints_rates(tmp_path):
    (tmp_path / "figures.json").write_text(
        '{\n "throughput": 40, "response_ms": 12.5, "available_memory_mib": 200, "note": "x"\n}'
    )
    async with open_probes(profile_with(tmp_path, READS_A_FILE)) as probes:
        web = await web_when(probes, lambda web: web.throughput)
    assert web.throughput == pytest.approx(40, rel=0.2)
    assert (web.response_ms, web.available_memory_mib) == (pytest.approx(12.5), 200)


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("", "one JSON object"),
        ("[" * 100_000, "one JSON object"),
        ('{"throughput": NaN}', "throughput"),
        ('{"requests": -1}', "requests"),
        ('{"tps": 3}', "neither"),
        (" " * 2_000_000, "over 1 MiB"),
    ],
    ids=lambda value: value[:20],
)
async def test_bad_output_means_unknown(tmp_path, output, cause):
    (tmp_path / "figures.json").write_text(output)
    async with open_probes(profile_with(tmp_path, READS_A_FILE)) as probes:
        await probes.settle(60)
        assert probes.annotate(SAMPLE, 60) == SAMPLE
        assert cause in probes.problems()["web"]


async def test_a_hung_command_is_killed_and_its_arguments_are_not_shown(tmp_path):
    command = '["sh", "-c", "echo $$ > pid; exec sleep 600", "hunter2"]'
    table = f'kind = "command"\ncommand = {command}\ntimeout = "1s"\nevery = "1h"'
    async with open_probes(profile_with(tmp_path, table)) as probes:
        assert probes.annotate(SAMPLE, 60) == SAMPLE
        await probes.settle(60)
        assert probes.problems() == {"web": "no answer within 1 s"}
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


async def test_a_log_command_that_ends_is_started_again(tmp_path):
    script = "test -e started || { touch started; echo link lost >&2; exit 1; }; exec sleep 600"
    table = f'kind = "nginx"\ncommand = ["sh", "-c", "{script}"]\nevery = "200ms"'
    async with open_probes(profile_with(tmp_path, table)) as probes:
        await web_when(probes, lambda _: probes.problems() == {"web": "`sh` ended: link lost"})
        silent = await web_when(probes, lambda _: "no line yet" in probes.problems()["web"])
    assert silent.throughput is None


async def test_the_callers_error_comes_out_as_it_is(tmp_path):
    with pytest.raises(HostError):
        async with open_probes(profile_with(tmp_path, READS_A_FILE)):
            raise HostError("gone")


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("", "expected kind"),
        ('path = "a.log"', "expected kind"),
        ('kind = "nginx"', "either path"),
        ('kind = "nginx"\npath = "a"\nformat = "$status"', r"\$request_time"),
        ('kind = "apache"\npath = "a"', "needs format"),
        ('kind = "apache"\npath = "a"\nformat = "%>s %T"', "%D"),
        ('kind = "nginx"\npath = "a"\npercentile = 0.95', "percentile"),
        ('kind = "command"\ncommand = ["x"]\npercentile = 95', "does not go with"),
        ('kind = "prometheus"\nurl = "http://a"\nmetric = "latency"', "unit"),
        ('memory_url = "ann:hunter2@web:9100"', "such as"),
    ],
)
def test_a_wrong_probe_table_is_explained(tmp_path, table, cause):
    with pytest.raises(InputError, match=rf"vm\.web\.probe.*{cause}|probe\.{cause}") as raised:
        profile_with(tmp_path, table)
    assert "hunter2" not in str(raised.value)


def test_http_libraries_load_only_when_used():
    code = "import sys, engine.probes.collector; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"engine.probes.probe", "httpx", "prometheus_client"} & {*loaded} == {
        "engine.probes.probe"
    }
