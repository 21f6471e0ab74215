"""Whole hosts to run the agent on in training. Each has a style of its own, so none is learned."""

from dataclasses import replace

import numpy as np

from engine.profile import Profile
from engine.simulator.generator import INTERVAL_S, Style, generate_host, log_uniform
from engine.simulator.settings import SimulationSettings

VM_COUNTS = (2, 3, 3, 4, 4, 5, 6, 8, 10)
FULL_CHANCE = 0.35  # that the CPUs are full, and mostly serve clients who wait for replies
PHASE_STEPS = (4, 9)
HIDDEN = {(): 0.8, ("disk", "wait"): 0.12, ("performance",): 0.08}


def training_host(seed: int) -> Profile:
    rng = np.random.default_rng(seed)
    scale, warm_s = log_uniform(rng, 0.4, 2.5), log_uniform(rng, 15, 100)
    style = Style(
        even_demand=rng.random() < 0.2,
        closed_chance=rng.uniform(0, 0.8),
        quiet_chance=rng.uniform(0.25, 0.75),
        quiet_load=(rng.uniform(0.1, 0.45), rng.uniform(0.5, 0.9)),
        quiet_working_set=(rng.uniform(0.1, 0.35), rng.uniform(0.4, 0.85)),
        working_set_mib=(500 * scale, 5000 * scale),
        warm_s=(warm_s, 4 * warm_s),
        cpu_load=(0.45, 0.92),
        sla_slack=(rng.uniform(1.15, 1.4), log_uniform(rng, 1.5, 4)),
        memory_slack=(1.0, 1 + log_uniform(rng, 0.08, 0.7)),
        guess_insight=float(np.clip(rng.uniform(-0.3, 1.8), 0, 1)),
        guess_error=rng.uniform(0.3, 1.6),
        static_late_share=rng.choice([-1, 0.6]),
    )
    if rng.random() < FULL_CHANCE:
        style = replace(
            style,
            even_demand=rng.random() < 0.75,
            closed_chance=rng.uniform(0.6, 1.4),
            uncached_chance=rng.uniform(0.4, 1.2),
            cpu_load=(0.8, 1.15),
            most_stretch=40,
            sla_slack=(1.2, log_uniform(rng, 1.6, 8)),
            static_late_share=-1,
        )
    hidden = list(HIDDEN)[rng.choice(len(HIDDEN), p=list(HIDDEN.values()))]
    request = SimulationSettings.model_validate({"generate": "validation", "hidden": hidden})
    profile = generate_host(request, seed, int(rng.choice(VM_COUNTS)), style)
    simulation = profile.simulation
    assert simulation is not None
    phases = tuple(
        phase.model_copy(update={"duration_s": INTERVAL_S * int(rng.integers(*PHASE_STEPS))})
        for phase in simulation.phase
    )
    return profile.model_copy(
        update={"simulation": simulation.model_copy(update={"phase": phases})}
    )
