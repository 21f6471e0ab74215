"""A session libvirt with QEMU guests on this machine, run by an unprivileged user."""

import os
import shutil
import subprocess
import tempfile
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

from tests.lab.image import cached_image, run
from tests.lab.machine import QUICK_BOOT, READY, child_process, wait_for

URI = "qemu:///session"
USER = ("setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups", "--pdeathsig=KILL")
KERNEL_WORDS = f"console=ttyS0 {QUICK_BOOT} no_timer_check drivers=virtio_pci,virtio_balloon"
BALLOON = "<memballoon model='virtio'><stats period='1'/></memballoon>"


def domain_xml(name, boot="", devices=""):
    return f"""<domain type='qemu'><name>{name}</name>
        <memory unit='MiB'>768</memory><currentMemory unit='MiB'>640</currentMemory>
        <vcpu current='1'>3</vcpu><os><type arch='x86_64'>hvm</type>{boot}</os>
        <features><acpi/></features><devices>{devices}</devices></domain>"""


class LibvirtLab:
    def __init__(self, folder, cleanup):
        self._folder = folder
        self._cleanup = cleanup

    def virsh(self, *arguments):
        return run("virsh", "-q", "-c", URI, *arguments)

    def create(self, name, balloon=BALLOON):
        log = self._folder / f"{uuid.uuid4().hex}.log"
        boot = f"""<kernel>{self._folder}/vmlinuz</kernel><initrd>{self._folder}/initramfs</initrd>
            <cmdline>{KERNEL_WORDS}</cmdline>"""
        serial = f"<serial type='file'><source path='{log}'/></serial>"
        self.start(name, domain_xml(name, boot, serial + balloon))
        wait_for(lambda: READY in log.read_text(errors="replace"), f"{name} to boot")

    def start(self, name, xml, *options):
        (self._folder / "domain.xml").write_text(xml)
        self.virsh("create", self._folder / "domain.xml", *options)
        self._cleanup.callback(self.virsh, "destroy", name)

    def qemu_pid(self, name):
        return int(run("pgrep", "-f", f"[-]uuid {self.virsh('domuuid', name).strip()}"))


@contextmanager
def libvirt_lab():
    """While it lasts, `virsh` on PATH is the lab user's."""
    image = cached_image("xen")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        shutil.copy(image.kernel, folder)
        image.write_initramfs(folder / "initramfs")
        (folder / "libvirt").mkdir()
        (folder / "libvirt/qemu.conf").write_text('stdio_handler = "file"\nmax_core = 0\n')
        homes = [f"{name}={folder}" for name in ("HOME", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR")]
        as_user = [*USER, "env", "-i", "PATH=/usr/sbin:/usr/bin", "LIBVIRT_AUTOSTART=0", *homes]
        (folder / "virsh").write_text(f'#!/bin/sh\nexec {" ".join(as_user)} virsh "$@"\n')
        (folder / "virsh").chmod(0o755)
        run("chown", "-R", "nobody:nogroup", folder)
        stack.enter_context(mock.patch.dict(os.environ, PATH=f"{folder}:{os.environ['PATH']}"))
        stack.enter_context(child_process([*as_user, "libvirtd"], stderr=subprocess.DEVNULL))
        wait_for((folder / "libvirt/libvirt-sock").exists, "libvirtd to start")
        yield LibvirtLab(folder, stack)
