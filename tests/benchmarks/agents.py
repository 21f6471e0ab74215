"""The default agent beside its rivals on generated hosts. Prints the tables of docs/agent.md.

python -m tests.benchmarks.agents [--suite validation] [--hosts 40] [--traces CSV...] [PART...]
"""

import argparse
import tempfile
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np

from engine.agents.registry import AGENTS
from engine.evaluation.comparison import on_all_cores, run_trial, run_trials, summarise
from engine.evaluation.episode import run_episode
from engine.evaluation.figures import episode_figures, estimate
from engine.profile import Profile, load_profile
from engine.simulator.generator import generate_host
from engine.simulator.profiles import simulated_profile
from tests.benchmarks.agent_ablations import ABLATIONS, without_interplay
from tests.benchmarks.full_hosts import full_host_trial
from tests.benchmarks.strained_hosts import (
    strained_run,
    with_a_hopeless_sla,
    with_too_little_memory,
)
from tests.evaluation.through_plugin import responses_through_plugin

COLUMNS = {
    "regret": 3,
    "sla_violation_percent": 2,
    "settle_steps": 2,
    "settle_steps_seen_before": 2,
    "changes_per_vm_step": 3,
    "refusals": 2,
}
RIVALS = ("vconf", "slack-rule", "usage-rule", "static")


def request(options, **simulation):
    host = {"kind": "simulated", "reserve_memory_mib": 0}
    return Profile.model_validate(
        {"host": host, "simulation": {"generate": options.suite, **simulation}}
    )


def table(options, names, extra=None, **simulation):
    agents = {name: AGENTS[name] for name in names} | (extra or {})
    trials = list(run_trials(request(options, **simulation), agents, options.hosts))
    print_table(trials)
    return trials


def print_table(trials):
    print("| agent |", " | ".join(COLUMNS), "|")
    for agent, figures in summarise(trials).items():
        cells = (cell(figures[key], digits) for key, digits in COLUMNS.items())
        print(f"| {agent} |", " | ".join(cells), "|")


def cell(figure, digits):
    return f"{figure.mean:.{digits}f} ± {figure.margin or 0:.{digits}f}" if figure else "-"


def print_gaps(trials):
    """Each agent's figures less vconf's, host by host: far less noisy than a gap between means."""
    figures = [
        {name: episode_figures(episode, trial.oracle) for name, episode in trial.episodes.items()}
        for trial in trials
    ]
    for name in list(figures[0])[1:]:
        gaps = (
            cell(estimate([each[name][key] - each["vconf"][key] for each in figures]), digits)
            for key, digits in COLUMNS.items()
        )
        print(f"| {name} less vconf |", " | ".join(gaps), "|")


def steps(options):
    trials = table(options, RIVALS, ABLATIONS if options.ablate else None, scenario="steps")
    print_gaps(trials)
    late = np.mean([np.mean(trial.episodes["vconf"].late, axis=1) for trial in trials], axis=0)
    print(f"vconf: late % in first intervals {100 * late[::20].sum() / len(late):.2f}")


def traces(options):
    if not options.traces:
        print("skipped: give --traces")
        return
    paths, extra = [path.resolve() for path in options.traces], options.ablate and ABLATIONS
    print_gaps(table(options, RIVALS, extra, scenario="traces", traces=paths))


def steady(options):
    table(options, RIVALS[:2], scenario="steady")


def full_cpus(options, tiered=False):
    agents = {name: AGENTS[name] for name in RIVALS[:2]} | {"no interplay": without_interplay}
    trial = partial(full_host_trial, options.suite, tiered, agents)
    trials = list(on_all_cores(trial, range(options.hosts)))
    print_table(trials)
    print_gaps(trials)


def full_tiers(options):
    full_cpus(options, tiered=True)


def no_disk_counters(options):
    table(options, RIVALS[:2], scenario="steps", hidden=["disk", "wait"])


def unprobed(options):
    table(options, ("vconf", "usage-rule"), scenario="steps", hidden=["performance"])


def too_small(options):
    trials = table(options, RIVALS[:2], scenario="too-small")
    for name in RIVALS[:2]:
        runs = [(trial.profile, trial.episodes[name]) for trial in trials]
        said = np.mean([np.mean(episode.said_too_small) for _, episode in runs])
        print(f"{name}: {_late_by_priority(runs)}; said too small in {said:.0%} of steps")


def short_of_memory(options):
    for name, runs in _strained(options, with_too_little_memory, "steady", 40):
        print(f"{name}: {_late_by_priority(runs)}; {_changes(runs)}")


def hopeless_sla(options):
    for name, runs in _strained(options, with_a_hopeless_sla, "steps", 80):
        late = estimate([100 * np.mean(np.array(episode.late)[:, 1:]) for _, episode in runs])
        print(f"{name}: late % of the other VMs {cell(late, 1)}; {_changes(runs)}")


def _strained(options, strain, scenario, steps):
    for name in RIVALS[:2]:
        run = partial(strained_run, request(options, scenario=scenario), strain, name, steps)
        yield name, list(on_all_cores(run, range(options.hosts)))


def _late_by_priority(runs):
    late = defaultdict(list)
    for profile, episode in runs:
        for vm, share in zip(profile.vm.values(), np.mean(episode.late, axis=0), strict=True):
            late[vm.priority].append(100 * share)
    shares = {priority: round(float(np.mean(late[priority])), 1) for priority in sorted(late)}
    return f"late % by priority {shares}"


def _changes(runs):
    each = np.mean([sum(episode.changes) / np.size(episode.late) for _, episode in runs])
    return f"{each:.2f} changes for each VM and step"


def speed(options):
    for count in (3, 50, 200):
        profile = generate_host(request(options).simulation, 1, count)
        started = time.perf_counter(), time.process_time()
        episode = run_episode(profile, AGENTS["vconf"](profile, None), 1, 40)
        on_cpu = (time.process_time() - started[1]) / (time.perf_counter() - started[0])
        median, most = np.median(episode.decide_ms), max(episode.decide_ms)
        print(f"{count} VMs: median {median:.1f} ms, worst {most:.0f} ms; on a CPU {on_cpu:.0%}")


def plugin(options):
    """The protocol has no weights for each vCPU, so hosts with those are passed over."""
    name = f"{options.suite}-hosts"
    for seed in range(8):
        if not simulated_profile(load_profile(name), seed).simulation.weight_per_vcpu:
            trial = run_trial(load_profile(name), {"vconf": AGENTS["vconf"]}, 80, seed)
            with tempfile.TemporaryDirectory() as folder:
                outside = responses_through_plugin(name, seed, 80, Path(folder))
            gap = np.abs(np.array(outside) / trial.episodes["vconf"].response_ms - 1).max()
            print(f"host {seed}: response times differ by at most {gap:.1e} of their value")


TABLES = (steps, traces, steady, full_cpus, full_tiers, no_disk_counters, unprobed)
STRAINS = (too_small, short_of_memory, hopeless_sla)
PARTS = {part.__name__: part for part in (*TABLES, *STRAINS, speed, plugin)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--suite", default="test", choices=["validation", "test"])
    parser.add_argument("--hosts", type=int, default=40)
    parser.add_argument("--traces", type=Path, nargs="+")
    parser.add_argument("--ablate", action="store_true")
    options = parser.parse_args()
    for part in options.parts:
        print(f"## {part}", flush=True)
        PARTS[part](options)
