"""CPU cost of the probes and the plug-in backend: python -m tests.benchmarks.probes"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import anyio
from prometheus_client import CollectorRegistry, Histogram, generate_latest

from engine.hosts.plugin import open_plugin_host
from engine.probes.collector import open_probes
from engine.probes.endpoint import Endpoint
from engine.probes.prometheus import PrometheusRequests
from engine.profile import load_profile
from tests.hosts.test_plugin import HOST, VM
from tests.probes.support import SAMPLE, profile_with
from tests.probes.test_prometheus import METRIC, serving

LOG_SECONDS = 12
WRITER = """
import sys, time
tenth, start = open("tenth", "rb").read(), time.monotonic()
with open("access.log", "ab", buffering=0) as log:
    for tick in range(int(sys.argv[1]) * 10):
        log.write(tenth)
        time.sleep(max(start + (tick + 1) / 10 - time.monotonic(), 0))
"""
AGENT = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/126.0"


def log_lines(count):
    rng = random.Random(0)
    return "".join(
        f'10.0.0.{rng.randrange(255)} - - [03/Feb/2026:10:00:00 +0100] "GET /item/{rng.random()} '
        f'HTTP/1.1" {rng.choice([200] * 20 + [304, 404, 502])} {rng.randrange(9999)} '
        f'"https://shop.example.org/" "{AGENT}" {rng.lognormvariate(-2.5, 1):.3f}\n'
        for _ in range(count)
    )


async def log_probe(folder, lines_per_s, where):
    (folder / "tenth").write_text(log_lines(lines_per_s // 10))
    (folder / "access.log").write_text("")
    profile = profile_with(folder, f'kind = "nginx"\npercentile = 95\n{where}')
    command = [sys.executable, "-c", WRITER, str(LOG_SECONDS)]
    async with (
        open_probes(profile) as probes,
        await anyio.open_process(command, cwd=folder, stdin=subprocess.DEVNULL),
    ):
        started_s = time.process_time()
        for _ in range(LOG_SECONDS // 2):
            await anyio.sleep(2)
            (web,) = probes.annotate(SAMPLE, 6).vms
        share = (time.process_time() - started_s) / LOG_SECONDS
    print(
        f"log by {where.split()[0]}, {lines_per_s:,} lines/s: {share:.1%} of a core, "
        f"{web.throughput:,.0f} served/s"
    )


async def cpu_ms(call, times=20):
    await call()
    started_s = time.process_time()
    for _ in range(times):
        await call()
    return (time.process_time() - started_s) / times * 1000


async def prometheus_probe(folder, paths):
    registry = CollectorRegistry()
    histogram = Histogram(METRIC, "Time", ["code", "path"], registry=registry)
    for path in range(paths):
        histogram.labels("200", f"/page/{path}").observe(0.1)
    with serving(generate_latest(registry)) as (port, _):
        url = f"http://127.0.0.1:{port}/"
        table = f'kind = "prometheus"\nurl = "{url}"\nmetric = "{METRIC}"\npercentile = 95'
        settings = profile_with(folder, table).vm["web"].probe
        source = PrometheusRequests(Endpoint(url, None, None), settings)
        print(f"Prometheus, {paths * 17:,} series: {await cpu_ms(source.read):.1f} ms a reading")
        await source.aclose()


async def plugin_host(folder, count):
    optional = {"throughput": 9.5, "response_ms": 20, "available_memory_mib": 99, "disk_reads": 7}
    vms = [{**VM, **optional, "id": str(each), "name": f"vm{each}"} for each in range(count)]
    (folder / "reply").write_text(json.dumps({**HOST, "vms": vms}) + "\n")
    (folder / "host.toml").write_text(
        '[host]\nkind = "plugin"\ncommand = ["sh", "-c", "while read -r _; do cat reply; done"]'
    )
    async with open_plugin_host(load_profile(str(folder / "host.toml"))) as host:
        print(f"plug-in, {count} VMs: {await cpu_ms(host.observe):.1f} ms a sample")


async def main(folder):
    for count in (50, 500):
        await plugin_host(folder, count)
    for paths in (50, 500):
        await prometheus_probe(folder, paths)
    await log_probe(folder, 20_000, 'command = ["tail", "-Fn0", "access.log"]')
    for lines_per_s in (20_000, 200_000):
        await log_probe(folder, lines_per_s, 'path = "access.log"')
    print(f"load average {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        anyio.run(main, Path(scratch))
