"""The paper's Figures 1, 2 and 5 on its own host. Each test also removes the mechanism."""

import anyio
import numpy as np
import pytest

from engine.samples import Resource
from engine.simulator.host import SimulatedHost
from engine.simulator.world import Sizes, World
from tests.paper.support import changed, shipped

TPC_W, TPC_C, SPECWEB = range(3)
ENDLESS_DISK = {"disk_iops": 1e8, "io_cpu_ms": 0}


def steady(credits, vcpus, memory_mib, load=(1, 1, 1), **host):
    profile = shipped("heterogeneous", phase=0)
    world = World(changed(profile, simulation=changed(profile.simulation, **host)))
    moment = world.moment_of(world.phases[0], np.array(load, float))
    return moment.run(Sizes(*np.array([memory_mib, vcpus, credits], float))).outcome


def test_figure_1a_memory_moved_to_specweb_slows_it_through_the_shared_disk():
    def slowdown(**host):
        before = steady((256, 256, 512), (4, 2, 2), (1024, 2560, 1024), **host)
        after = steady((256, 256, 512), (4, 2, 2), (1024, 1536, 2048), **host)
        return after.response_s[SPECWEB] / before.response_s[SPECWEB]

    assert slowdown() > 1.1
    assert slowdown(**ENDLESS_DISK) <= 1.001


def test_figure_1b_less_load_on_tpc_w_lets_specweb_take_the_disk_from_tpc_c():
    def gains(**host):
        sizes = (1024, 512, 256), (4, 1, 4), (1024, 1536, 512)
        full, light = (steady(*sizes, (w, 1, 1), cpus=4, **host) for w in (1, 0.3))
        return light.throughput / full.throughput

    assert gains()[SPECWEB] > 1.5
    assert gains()[TPC_C] < 0.8
    assert gains(**ENDLESS_DISK)[TPC_C] >= 1


def tpc_c_response_ms(from_mib, to_mib, **workload):
    """The last minute before the change, then each of the next fifteen."""
    profile = shipped("heterogeneous", phase=0)
    alone = {"tpc-c": changed(profile.simulation.vm["tpc-c"], memory_mib=from_mib, **workload)}
    simulation = changed(profile.simulation, vm=alone, noise=0)
    host = SimulatedHost(changed(profile, simulation=simulation), 0)

    async def run():
        times = []
        for minute in range(16):
            await host.advance(60)
            times.append(host.truth.response_ms[0])
            if minute == 0:
                await host.set((await host.observe()).vms[0], Resource.MEMORY, to_mib)
        return np.array(times)

    return anyio.run(run)


def test_figure_2_the_same_memory_performs_differently_for_minutes_by_where_it_came_from():
    grown, shrunk = tpc_c_response_ms(1024, 2048), tpc_c_response_ms(3072, 2048)
    assert (grown[1:4] > 1.25 * shrunk[1:4]).all()
    assert grown[1] > grown[2] > grown[3]
    assert grown[-3:] == pytest.approx(shrunk[-3:], rel=0.02)
    assert tpc_c_response_ms(1024, 2048, warm_s=0.01)[1] == pytest.approx(shrunk[1], rel=0.02)


def test_figure_5_what_cpu_share_gives_tpc_c_depends_on_its_memory():
    def throughput(share, memory_mib):
        credits = (1000 * (1 - share), 1000 * share, 1)
        outcome = steady(credits, (4, 4, 1), (1024, memory_mib, 512), (1, 1, 0), cpus=4)
        return outcome.throughput[TPC_C]

    assert throughput(0.8, 1024) / throughput(0.2, 1024) < 1.1  # it waits for the disk
    assert throughput(0.8, 2560) > 1.1 * throughput(0.5, 2560) > 2 * throughput(0.2, 2560)
    assert throughput(0.2, 2560) / throughput(0.2, 2048) < 1.1  # it waits for a CPU
    assert throughput(0.8, 2560) / throughput(0.8, 2048) > 1.5
