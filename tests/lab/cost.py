"""What one sample costs, with few guests and with ten times as many."""

import argparse
import os
import shlex

import anyio

from tests.hosts.contract import Bench
from tests.lab.libvirt import URI, domain_xml, libvirt_lab
from tests.lab.xen import Guest, xen_lab

GUEST_COUNTS = (2, 20)
SAMPLES = 15
PERIOD_S = 2


async def measure(settings):
    """The tools' time includes starting up, the slow look every 30 s, and the long-lived xentop."""
    before = os.times()
    async with Bench.of(settings, None).open() as host:
        for _ in range(SAMPLES):
            next_s = anyio.current_time() + PERIOD_S
            sample = await host.observe()
            await anyio.sleep_until(next_s)
    spent_ms = [1000 * (new - old) / SAMPLES for old, new in zip(before, os.times(), strict=True)]
    print(
        f"{host.label}, {len(sample.vms)} domains: ms of CPU for a sample: "
        f"{sum(spent_ms[2:4]):.0f} in the tools, {sum(spent_ms[:2]):.0f} in vconf",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser("tests/lab/run cost", description=__doc__)
    parser.add_argument("host", choices=["xen", "libvirt", "here"], help="here: this machine's own")
    host, made = parser.parse_args().host, 0
    if host == "here":
        anyio.run(measure, {"timeout": 120})
    elif host == "libvirt":
        with libvirt_lab() as lab:
            for count in GUEST_COUNTS:
                for index in range(made, made := count):
                    lab.start(f"idle{index}", domain_xml(f"idle{index}"), "--paused")
                anyio.run(measure, {"uri": URI})
    else:
        with xen_lab(with_product=True) as lab:
            for count in GUEST_COUNTS:
                for index in range(made, made := count):
                    config = Guest(f"idle{index}", memory_mib=128, max_memory_mib=128).xl_config()
                    lab.sh(f"echo {shlex.quote(config)} >idle.cfg; xl create -qpe idle.cfg")
                print(lab.python("tests.lab.cost here"), end="", flush=True)


if __name__ == "__main__":
    main()
