"""Shared by the probes' tests."""

import socket
import time
from contextlib import suppress

import anyio

from engine.errors import VconfError
from engine.probes.reading import Requests
from engine.profile import load_profile
from engine.samples import HostSample, VmSample

WEB = VmSample("1", "web", 1024, 4096, 2, 4, 256)
SAMPLE = HostSample(0.0, 8, 8192, 512, (WEB,))
PATIENCE_S = 60


def profile_with(folder, probe_table):
    path = folder / "probe.toml"
    path.write_text(f"[vm.web.probe]\n{probe_table}")
    return load_profile(str(path))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for_port(port):
    deadline = time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.02)
    raise TimeoutError(f"nothing listens on port {port}")


async def web_when(probes, condition, window_s=60):
    with anyio.fail_after(PATIENCE_S):
        while True:
            (web,) = probes.annotate(SAMPLE, window_s).vms
            if condition(web):
                return web
            await anyio.sleep(0.02)


async def gather(source, count):
    """Read until `count` requests are in: servers record a request after they answer it."""
    total = Requests()
    with anyio.fail_after(PATIENCE_S):
        while total.served.count + total.failed.count < count:
            await anyio.sleep(0.02)
            total.add((await source.read()).requests or Requests())
    return total


async def problem_of(source):
    try:
        await source.read()
    except VconfError as error:
        return str(error)
    return None
