"""Three Xen guests that serve requests, on a host with no memory to spare, under `vconf run`."""

import re
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from tests.lab.image import run
from tests.lab.load import METRIC
from tests.lab.machine import child_process, free_port, wait_for
from tests.lab.xen import Guest, XenLab, xen_lab

SLA_MS = 500
INTERVAL_S = 10
DISK_LATENCY_MS = 400  # slow, so that a miss outweighs the jitter of emulation
GUESTS = (
    Guest("alpha", memory_mib=384),
    Guest("beta", memory_mib=384),
    Guest("gamma", memory_mib=768, vcpus=2),
)


@dataclass(frozen=True)
class ServingLab:
    xen: XenLab
    ports: dict
    reserve_mib: int  # all that is free at the start: a guest grows only as another shrinks

    def reset(self):
        """Back to the first sizes, with empty page caches."""
        for guest in GUESTS:
            self.xen.sh(f"""xl mem-set {guest.name} {guest.memory_mib}m
                xl vcpu-set {guest.name} {guest.vcpus}; xl sched-credit2 -d {guest.name} -w 256""")
            self.xen.ask(guest.name, "echo 1 >/proc/sys/vm/drop_caches")
        rows = [rf"{guest.name} +\d+ +{guest.memory_mib} +{guest.vcpus} " for guest in GUESTS]
        wait_for(lambda: re.search("(?s)" + ".*".join(rows), self.xen.sh("xl list")), "the sizes")

    @contextmanager
    def vconf(self, agent, load, steps_path):
        """In auto mode with nothing learned yet. It runs outside, to spare the emulated dom0."""
        probes = "".join(
            f"""
            [vm.{name}]
            sla_ms = {SLA_MS}
            min_memory_mib = 256
            [vm.{name}.probe]
            kind = "prometheus"
            url = "{load.metrics_url}"
            metric = "{METRIC}"
            labels = {{ vm = "{name}" }}
            every = "1s"
            """
            for name in self.ports
        )
        with tempfile.TemporaryDirectory() as folder, steps_path.open("w") as steps:
            profile = Path(folder, "profile.toml")
            profile.write_text(f"""
                interval = {INTERVAL_S}
                sample_interval = {INTERVAL_S}
                [host]
                {self.xen.machine.ssh_toml}
                boot_grace = 0
                reserve_memory_mib = {self.reserve_mib}
                {probes}""")
            options = ("--profile", profile, "--state-dir", folder, "--agent", agent, "--json")
            argv = [sys.executable, "-m", "vconf_tui", "run", "--mode", "auto", *options]
            with child_process(argv, stdout=steps) as process:
                yield process
                assert process.poll() is None, "vconf has ended"
                process.terminate()
                process.wait(120)


@contextmanager
def serving_lab():
    ports = {guest.name: free_port() for guest in GUESTS}
    addresses = {guest.name: f"10.0.2.{21 + index}" for index, guest in enumerate(GUESTS)}
    disk = f"file.driver=null-co,file.size=1G,file.latency-ns={DISK_LATENCY_MS * 10**6}"
    with tempfile.TemporaryDirectory() as folder:
        server = Path(folder, "server")
        run("gcc", "-O2", "-static", "-pthread", Path(__file__).with_name("server.c"), "-o", server)
        with xen_lab(
            cpus=3,
            forwards=[(ports[name], f"{address}:80") for name, address in addresses.items()],
            drives=[disk] * len(GUESTS),
            programs=[server],
        ) as xen:
            xen.create(
                *(
                    replace(
                        guest,
                        words="drivers=xen-blkfront,xen-netfront server=1 "
                        f"address={addresses[guest.name]}",
                        config=f"vif = ['bridge=xenbr0']\ndisk = ['/dev/vd{letter},raw,xvda,r']",
                    )
                    for guest, letter in zip(GUESTS, "cde", strict=True)
                )
            )
            # Dom0 carries every packet and block. If it starves, one `xl` command takes 10 s.
            xen.sh("xl vcpu-pin 0 all 0; for id in 1 2 3; do xl vcpu-pin $id all 1-2; done")
            xen.machine.favour_first_cpu()
            yield ServingLab(xen, ports, int(xen.sh("xl info free_memory")))
