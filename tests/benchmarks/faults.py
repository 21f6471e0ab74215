"""The long fault simulation: every tenth seed runs the default agent, the rest a reckless one."""

import argparse
import logging
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.control.faults import run_seed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--first", type=int, default=0, help="the first of the seeds")
    parser.add_argument("--steps", type=int, default=500, help="for each seed")
    parser.add_argument("--seed", type=int, help="replay this one")
    parser.add_argument("--agent", choices=["vconf", "reckless"], help="for every seed")
    options = parser.parse_args()
    logging.disable()
    many = range(options.first, options.first + options.seeds)
    seeds = many if options.seed is None else [options.seed]
    faults, exercised, agent_failures = Counter(), Counter(), []
    # In memory if possible: the journal is flushed at every write.
    with tempfile.TemporaryDirectory(
        dir="/dev/shm" if Path("/dev/shm").is_dir() else None
    ) as folder:
        for seed in seeds:
            agent = options.agent or ("reckless" if seed % 10 else "vconf")
            run = run_seed(seed, options.steps, Path(folder), agent)
            faults += run.faults
            exercised += run.checker.exercised
            if agent == "vconf":
                agent_failures += [(seed, *failure) for failure in run.agent_failures]
    print(f"{len(seeds) * options.steps} steps over {len(seeds)} seeds: no rule broken")
    print(f"{faults.total()} events: {dict(faults.most_common())}")
    print(f"{exercised['1 shown']} writes; checks by rule: {dict(sorted(exercised.items()))}")
    print(f"the default agent failed in {len(agent_failures)} steps {agent_failures[:5]}")
    print(f"{time.process_time():.0f} s of CPU")
    sys.exit(bool(agent_failures))


if __name__ == "__main__":
    main()
