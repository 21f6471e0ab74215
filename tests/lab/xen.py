"""A Xen dom0 and its PV guests."""

import json
import re
import shlex
import uuid
from contextlib import contextmanager
from dataclasses import dataclass

from tests.lab.image import cached_image, install_product
from tests.lab.machine import QUICK_BOOT, READY, prepared_machine, wait_for


@dataclass(frozen=True)
class Guest:
    name: str
    memory_mib: int = 640
    max_memory_mib: int | None = 1024
    vcpus: int = 1
    max_vcpus: int | None = 3
    reporter: bool = True
    words: str = ""  # for the kernel's command line; see boot/init
    config: str = ""  # more lines for xl

    @classmethod
    def stock(cls, name):
        return cls(name, max_memory_mib=None, vcpus=2, max_vcpus=None, reporter=False)

    def xl_config(self):
        words = f"console=hvc0 {QUICK_BOOT} {self.words}"
        words += " reporter=1" * self.reporter
        keys = {
            "name": self.name,
            "type": "pv",
            "extra": words,
            "kernel": "/lab/vmlinuz",
            "ramdisk": "/lab/initramfs",
            "memory": self.memory_mib,
            "maxmem": self.max_memory_mib,
            "vcpus": self.vcpus,
            "maxvcpus": self.max_vcpus,
        }
        lines = [f"{key} = {value!r}" for key, value in keys.items() if value is not None]
        return "\n".join([*lines, self.config])


class XenLab:
    def __init__(self, machine):
        self.machine = machine
        self.sh = machine.sh

    def python(self, module_and_arguments):
        """Run a module in dom0, in a lab `with_product`."""
        python = "cd /lab/product; PYTHONPATH=/opt/libraries python3 -m"
        return self.sh(f"{python} {module_and_arguments}", deadline_s=1200)

    def create(self, *guests):
        for guest in guests:
            config = shlex.quote(f"/root/{guest.name}.cfg")
            self.sh(f"echo {shlex.quote(guest.xl_config())} >{config}")
            self.sh(f"rm -f {_console_log(guest.name)}; xl create -q {config} >/dev/null")
        for guest in guests:
            self.wait_for_boot(guest.name)

    def destroy_guests(self):
        self.sh("for id in $(xenstore-list /local/domain); do [ $id = 0 ] || xl destroy $id; done")

    def wait_for_boot(self, name, count=1):
        wait_for(lambda: self.console(name).count(READY) >= count, f"{name} to boot", period_s=3)

    def console(self, name):
        return self.sh(f"cat {_console_log(name)}", check=False)

    def tell(self, name, command):
        """Type a command on the guest's console."""
        tty = f"$(xenstore-read /local/domain/$(xl domid {shlex.quote(name)})/console/tty)"
        self.sh(f"echo {shlex.quote(command)} >{tty}")

    def ask(self, name, command):
        """What a command prints inside the guest, on one line."""
        token = uuid.uuid4().hex
        self.tell(name, f"echo {token}=$({command})=")
        answer = wait_for(lambda: re.search(f"{token}=(.*)=", self.console(name)), name)
        return answer[1]

    def seen_inside(self, name):
        """MemTotal in MiB and the CPUs online, as the guest itself sees them."""
        _, memory_kib, _, cpus = self.ask(name, "head -n1 /proc/meminfo; nproc").split()
        return int(memory_kib) // 1024, int(cpus)

    def sizes(self):
        """Memory target, vCPUs and weight by name, read with none of the product's code."""
        listing = self.sh("xl list -l")
        return {
            domain["config"]["c_info"]["name"]: (
                domain["config"]["b_info"]["target_memkb"] // 1024,
                len(domain["config"]["b_info"]["avail_vcpus"]),
                domain["config"]["b_info"]["sched_params"]["weight"],
            )
            for domain in json.loads(listing)
            if domain["domid"]
        }


@contextmanager
def xen_lab(scheduler="credit2", *, cpus=3, memory_mib=5120, with_product=False, **boot_options):
    with prepared_machine(cached_image("xen")) as machine:
        if with_product:
            install_product(machine.files / "product")
        xen = f"console=com1 com1=115200,8n1 sched={scheduler} spec-ctrl=no xpti=no bootscrub=no"
        xen += " dom0_mem=1024M,max:1024M dom0_max_vcpus=1"
        with machine.boot(cpus=cpus, memory_mib=memory_mib, xen=xen, **boot_options):
            yield XenLab(machine)


def _console_log(name):
    return shlex.quote(f"/var/log/xen/console/guest-{name}.log")
