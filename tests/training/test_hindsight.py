import numpy as np

from engine.agents.vconf.agent import VconfAgent
from engine.evaluation.episode import run_episode
from engine.profile import Profile
from engine.simulator.generator import generate_host
from engine.simulator.settings import SimulationSettings
from engine.simulator.world import World
from engine.training.hindsight import Hindsight
from engine.training.training_hosts import training_host


def first_targets(method, vm, busy):
    """Of one VM that is on time now, and has a busier workload to come."""
    phases = [{"name": "calm", "duration": "5m"}, {"name": "busy", "vm": {"db": busy}}]
    simulation = {"cpus": 16, "memory_mib": 16384, "vm": {"db": vm}, "phase": phases}
    profile = Profile.model_validate(
        {"host": {"kind": "simulated"}, "vm": {"db": {"sla_ms": 30}}, "simulation": simulation}
    )
    agent, seen = VconfAgent(profile), []
    hindsight = Hindsight(World(profile), np.random.default_rng(0))
    run_episode(
        profile, agent, 0, 1, lambda truth: seen.append(method(hindsight, *agent.plans, truth))
    )
    return seen[0].targets.round().tolist()


def test_memory_targets_tell_the_present_workload_from_the_next_and_a_cut_from_a_growth():
    vm = {"rate": 40, "reads": 20, "working_set_mib": 1400, "curve": "cliff", "warm": "5s"}
    vm |= {"memory_mib": 1800, "used_memory_mib": 300, "max_memory_mib": 8192}
    staying, *others = first_targets(Hindsight.of_memory, vm, {"working_set_mib": 2000})
    assert (staying, others[0], others[-1]) == ([0, 1], [1, 1], [0, 0])


def test_cpu_targets_foresee_a_surge_that_the_vcpus_cannot_serve():
    vm = {"rate": 50, "cpu_ms": 8, "vcpus": 2, "max_vcpus": 2}
    assert first_targets(Hindsight.of_cpus, vm, {"rate": 400})[0] == [0, 1]
    assert first_targets(Hindsight.of_cpus, vm, {"rate": 60})[0] == [0, 0]


def test_no_training_host_is_a_validation_host_or_has_a_test_mechanism():
    for seed in range(12):
        simulation = training_host(seed).simulation
        request = SimulationSettings(generate="validation")
        validation = generate_host(request, seed, len(simulation.vm)).simulation
        assert simulation.disk_latency_ms != validation.disk_latency_ms
        for mechanism in ("scheduler", "queue", "disk", "warming"):
            assert getattr(simulation, mechanism) == getattr(request, mechanism)
        assert not {vm.curve for vm in simulation.vm.values()} & {"two-tier", "hyperbolic"}
