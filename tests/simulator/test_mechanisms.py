import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.cpu_shares import available_cpus
from engine.errors import HostError, InputError
from engine.profile import Profile
from engine.samples import Counter, Resource
from engine.simulator.host import SimulatedHost
from engine.simulator.traces import read_trace
from engine.simulator.world import World


def profile(vms, **machine):
    quiet = {"noise": 0, "run_queue_delay": 0, "overcommit_cost": 0, "io_cpu_ms": 0}
    plain = {name: {"vcpu_cost": 0, "fixed_ms": 0, **vm} for name, vm in vms.items()}
    return Profile.model_validate({"simulation": {**quiet, **machine, "vm": plain}})


def steady(vms, **machine):
    world = World(profile(vms, **machine))
    return world.moment(0, 60).run(world.initial).outcome


def test_one_vcpu_is_an_mm1_queue():
    outcome = steady({"a": {"rate": 50, "cpu_ms": 10, "vcpus": 1}}, overload="1h")
    assert outcome.response_s[0] == pytest.approx(0.020, rel=0.001)
    assert outcome.cpu_use[0] == pytest.approx(0.5, rel=0.001)


def test_closed_load_obeys_littles_law_at_saturation():
    outcome = steady({"a": {"clients": 500, "think": 1, "cpu_ms": 10, "vcpus": 2}})
    assert outcome.throughput[0] == pytest.approx(200, rel=0.01)
    assert outcome.response_s[0] == pytest.approx(1.5, rel=0.01)


def test_weights_split_a_contended_host():
    hungry = {"rate": 1000, "cpu_ms": 10, "vcpus": 2}
    outcome = steady({"a": hungry | {"weight": 768}, "b": hungry}, cpus=2)
    assert outcome.cpu_use == pytest.approx([1.5, 0.5], rel=0.01)


def test_the_disk_carries_no_more_than_its_iops():
    reader = {"rate": 100, "cpu_ms": 1, "reads": 10, "reads_floor": 1}
    outcome = steady({"a": reader, "b": reader}, disk_iops=1000)
    assert 10 * outcome.throughput.sum() == pytest.approx(1000, rel=0.02)


def test_idle_vcpus_cost_time_on_an_overcommitted_host():
    def response_s(vcpus):
        vms = {name: {"rate": 110, "cpu_ms": 10, "vcpus": vcpus} for name in "abc"}
        return steady(vms, cpus=4, overcommit_cost=0.2).response_s[0]

    assert response_s(4) > 1.2 * response_s(2)


@given(st.lists(st.tuples(st.floats(0.01, 8), st.floats(1, 1000)), min_size=1, max_size=12))
def test_available_cpus_match_water_filling(vms):
    demand, weight = np.array(vms).T
    for index, available in enumerate(available_cpus(demand, weight, 6.0)):
        granted = np.minimum(demand, weight * available / weight[index])
        assert granted.sum() - granted[index] + available == pytest.approx(6.0)


@pytest.mark.anyio
async def test_a_guest_short_of_memory_swaps_and_the_host_refuses_what_it_lacks():
    vm = {"rate": 10, "used_memory_mib": 900, "memory_mib": 1024}
    host = SimulatedHost(profile({"a": vm}, memory_mib=2048), 0)
    await host.advance(60)
    (roomy,) = (await host.observe()).vms
    await host.set(roomy, Resource.MEMORY, 700)
    await host.advance(60)
    (tight,) = (await host.observe()).vms
    assert (roomy.counters[Counter.SWAP_IN], roomy.available_memory_mib) == (0, 124)
    assert tight.counters[Counter.SWAP_IN] > 0
    assert tight.response_ms > 3 * roomy.response_ms
    with pytest.raises(HostError, match="1 to 2048"):
        await host.set(tight, Resource.MEMORY, 2049)


def test_a_trace_fills_its_gaps_and_repeats(tmp_path):
    path = tmp_path / "load.csv"
    path.write_text("\ufeffLoad\r\nSeconds;Requests_per_s\r\n0;1,5\r\n60;\r\n\r\n120;3,5\r\n")
    rates = read_trace(path).mean_rate(np.array([0.0, 60, 120, 180]), 60)
    assert rates == pytest.approx([1.5, 2.5, 3.5, 1.5])


@pytest.mark.parametrize(
    ("rows", "message"),
    [("0,1\n0,2", "row 3.*not after"), ("0,1\n1,-2", "row 3.*negative"), ("0,0\n1,0", "some req")],
)
def test_a_bad_trace_names_the_cause(tmp_path, rows, message):
    path = tmp_path / "load.csv"
    path.write_text(f"seconds,requests_per_s\n{rows}\n")
    with pytest.raises(InputError, match=message):
        read_trace(path)


def test_sizes_may_have_units():
    with_units = profile({"a": {"memory_mib": "1.5G", "working_set_mib": "2 GiB"}}, memory_mib="8g")
    assert with_units == profile({"a": {"memory_mib": 1536, "working_set_mib": 2048}})


def test_hosts_with_the_same_vm_names_keep_their_state_apart():
    four, eight, again = (SimulatedHost(profile({"a": {}}, cpus=n), n) for n in (4, 8, 8))
    assert four.identity != eight.identity == again.identity
