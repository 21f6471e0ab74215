"""Runs vconf in auto mode under shifting load. Fails if a guest dies or vconf's memory grows."""

import argparse
import json
import random
import re
import statistics
import time
from pathlib import Path

from tests.lab.image import CACHE
from tests.lab.load import CPU_BOUND, DATA_BOUND, LIGHT, running_load
from tests.lab.serving import serving_lab

PHASE_MINUTES = 2
MOST_GROWTH_MIB = 5


def resident_mib(pid):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def main():
    parser = argparse.ArgumentParser("tests/lab/run soak", description=__doc__)
    parser.add_argument("--minutes", type=int, default=60)
    minutes = max(parser.parse_args().minutes, 4)
    rng, memory_mib, steps_path = random.Random(1), [], CACHE / "soak.jsonl"
    with serving_lab() as lab:
        with (
            running_load(lab.ports, dict.fromkeys(lab.ports, LIGHT), 1) as load,
            lab.vconf("vconf", load, steps_path) as vconf,
        ):
            for minute in range(minutes):
                if minute % PHASE_MINUTES == 0:
                    roles = rng.sample([CPU_BOUND, DATA_BOUND, LIGHT, LIGHT], len(lab.ports))
                    load.roles = dict(zip(lab.ports, roles, strict=True))
                time.sleep(60)
                memory_mib.append(resident_mib(vconf.pid))
                print(f"minute {minute + 1}: vconf holds {memory_mib[-1]:.1f} MiB", flush=True)
        for name in lab.ports:
            assert lab.xen.ask(name, "pidof server"), f"{name}'s server has died"
            assert "Out of memory" not in lab.xen.console(name)
    steps = [json.loads(line) for line in steps_path.read_text().splitlines()]
    changes = sum(change["applied"] for step in steps for change in step["changes"])
    # The first quarter is left out: models load and bounded histories fill.
    quarter = minutes // 4
    early, late = map(statistics.median, (memory_mib[quarter : 2 * quarter], memory_mib[-quarter:]))
    failed = sum(not reply.ok for reply in load.replies)
    print(f"{len(steps)} steps, {changes} changes, {failed} of {len(load.replies)} requests failed")
    print(f"every guest is alive; vconf went from {early:.1f} to {late:.1f} MiB")
    assert late - early < MOST_GROWTH_MIB


if __name__ == "__main__":
    main()
