"""The Xen backend on both schedulers, with CPU pools, and over an ssh link that fails."""

import anyio
import pytest

from engine.errors import HostError, HostLockedError
from engine.observation import observe
from engine.samples import Counter, Resource
from tests.hosts.contract import Bench, find
from tests.lab.xen import Guest, xen_lab

pytestmark = [pytest.mark.lab, pytest.mark.anyio]

OTHER_SCHEDULER = {"credit": "credit2", "credit2": "credit"}


@pytest.fixture(scope="module", params=["credit", "credit2"])
def lab(request):
    with xen_lab(request.param, with_product=True) as lab:
        lab.scheduler = request.param
        lab.create(Guest("web 1"), Guest.stock("stock"))
        yield lab


@pytest.fixture
def bench(lab):
    return Bench.of(lab.machine.ssh, "web 1")


def test_the_contract_inside_dom0(lab):
    assert "7 passed" in lab.python("pytest -q --noconftest tests/lab/in_dom0.py")


async def test_a_cap_and_an_affinity_are_seen_and_cpu_time_is_right(lab, bench):
    lab.sh(f"xl sched-{lab.scheduler} -d 'web 1' -c 40; xl vcpu-pin 'web 1' all 1")
    lab.tell("web 1", "yes >/dev/null &")
    async with bench.open() as host:
        before = await bench.look_until(host, lambda vm: True)
        await anyio.sleep(20)
        span = observe(before, await host.observe())
    lab.tell("web 1", "killall yes")
    lab.sh(f"xl sched-{lab.scheduler} -d 'web 1' -c 0; xl vcpu-pin 'web 1' all all")
    guest = find(span, "web 1")
    assert (guest.sample.cap_cpus, guest.sample.usable_cpus) == (0.4, 1)
    assert guest.rates[Counter.CPU] == pytest.approx(0.4, abs=0.1)
    assert find(span, "stock").sample.obstacles.vcpu_return
    assert find(span, "stock").sample.available_memory_mib is None


async def test_a_guest_in_a_pool_of_the_other_scheduler_gets_its_weight(lab):
    lab.sh(f"""set -e; xl cpupool-cpu-remove Pool-0 2
        xl cpupool-create 'name="side pool"' 'sched="{OTHER_SCHEDULER[lab.scheduler]}"' 'cpus="2"'
        xl cpupool-migrate stock 'side pool'""")
    bench = Bench.of(lab.machine.ssh, "stock")
    async with bench.open() as host:
        sample = await bench.resize(host, Resource.WEIGHT, 300)
    assert sample.pool_cpus == {"Pool-0": 2, "side pool": 1}
    assert find(sample, "stock").cpu_pool == "side pool"


async def test_one_connection_serves_all_commands_and_comes_back_when_cut(lab, bench):
    def connections():
        return set(lab.sh("ss -Htn state established '( sport = :22 )' | cut -d: -f3").split())

    before = connections()
    async with bench.open() as host, host.lock("/socket"):
        await bench.look_until(host, lambda vm: True)
        (port,) = connections() - before
        await host.observe()
        assert connections() - before == {port}
        server = lab.sh(f"ss -Htnp '( dport = :{port} )'").partition("pid=")[2].partition(",")[0]
        lab.sh(f"kill {server}")
        with anyio.fail_after(180):
            while True:
                await anyio.sleep(3)
                try:
                    await bench.resize(host, Resource.WEIGHT, 280)
                    break
                except HostError as error:
                    print(error)
        assert "already controls" in lab.sh("vconf run --steps 1 2>&1", check=False)
        with pytest.raises(HostLockedError):
            async with bench.open() as second, second.lock("/other"):
                pass
    await anyio.sleep(5)
    assert not lab.sh("pgrep xentop", check=False)


async def test_an_unknown_host_key_is_refused(lab, tmp_path):
    config = tmp_path / "ssh_config"
    lenient = f"UserKnownHostsFile {tmp_path}/none\nStrictHostKeyChecking no\n"
    config.write_text(lenient + lab.machine.ssh_config.read_text())
    with pytest.raises(HostError, match="Host key verification failed"):
        async with Bench.of({"ssh": "lab", "ssh_config": config}, "web 1").open():
            pass
