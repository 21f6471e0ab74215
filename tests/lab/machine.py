"""A hypervisor booted in QEMU, reached over ssh on a loopback port."""

import ctypes
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tests.lab.image import BOOT_SCRIPTS, run, write_disk

READY = "LAB-READY"
DEADLINE_S = 300
HOST_ADDRESS = "10.0.2.15"  # on QEMU's user network, which leads nowhere else
QUICK_BOOT = "quiet mitigations=off cryptomgr.notests nowatchdog"
PR_SET_PDEATHSIG = 1


def wait_for(condition, what, deadline_s=DEADLINE_S, period_s=1.0):
    """The first true value of `condition()`."""
    end_s = time.monotonic() + deadline_s
    while True:
        asked_s = time.monotonic()
        if value := condition():
            return value
        assert time.monotonic() < end_s, f"waited {deadline_s} s for {what}"
        # Asking costs the emulated machine CPU time, which the awaited work needs.
        time.sleep(max(period_s, 3 * (time.monotonic() - asked_s)))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def child_process(argv, **options):
    """A process that ends with the block, and with this process even if that is killed."""
    libc = ctypes.CDLL(None)
    process = subprocess.Popen(
        [str(word) for word in argv],
        stdin=subprocess.DEVNULL,
        preexec_fn=lambda: libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL),
        **options,
    )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


class Machine:
    """What is put in `files` before `boot` appears in the machine under /lab."""

    def __init__(self, image, folder):
        self.image = image
        self.folder = folder
        self.files = folder / "lab"
        self.ssh_config = folder / "ssh_config"
        self._serial_log = folder / "serial.log"
        self._ssh_port = free_port()
        shutil.copytree(BOOT_SCRIPTS, self.files)
        shutil.copy(image.kernel, self.files)
        self._write_ssh_files()

    @property
    def ssh(self):
        """The keys of [host] that reach this machine."""
        return {"ssh": "lab", "ssh_config": str(self.ssh_config), "timeout": 120}

    @property
    def ssh_toml(self):
        return "\n".join(f"{key} = {value!r}" for key, value in self.ssh.items())

    @contextmanager
    def boot(self, *, cpus, memory_mib, xen="", linux="", forwards=(), drives=(), programs=()):
        initramfs = self.files / "initramfs"
        self.image.write_initramfs(initramfs, programs)
        write_disk(self.files, self.folder / "lab.img", "512M")
        linux += " disk_root=1 drivers=virtio_pci,virtio_blk,virtio_net,crc32c_generic,ext4"
        linux += f" {QUICK_BOOT}"
        if xen:
            modules = f"{self.image.kernel} console=hvc0 {linux.replace(',', ',,')},{initramfs}"
            start = ("-kernel", self.image.xen, "-append", xen, "-initrd", modules)
        else:
            linux += " console=ttyS0 no_timer_check"
            start = ("-kernel", self.image.kernel, "-append", linux, "-initrd", initramfs)
        forwards = [(self._ssh_port, f"{HOST_ADDRESS}:22"), *forwards]
        network = "".join(f",hostfwd=tcp:127.0.0.1:{port}-{to}" for port, to in forwards)
        drives = [f"file={self.image.disk},snapshot=on", f"file={self.folder}/lab.img", *drives]
        argv = [
            *("qemu-system-x86_64", "-accel", "tcg,thread=multi", "-smp", cpus, "-m", memory_mib),
            # `-cpu max` crashes dom0; these flags are what numpy and onnxruntime need.
            *("-cpu", "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt", "-nodefaults", "-display", "none"),
            *("-name", "lab,debug-threads=on"),
            *("-serial", f"file:{self._serial_log}", *start, "-device", "virtio-rng-pci"),
            *("-netdev", f"user,id=n,restrict=on{network}", "-device", "virtio-net-pci,netdev=n"),
            *(word for each in drives for word in ("-drive", f"{each},format=raw,if=virtio")),
        ]
        self._serial_log.touch()
        with child_process(argv) as self._qemu:
            try:
                self._wait_for_boot(1)
                yield self
            except BaseException:
                print(self._serial_log.read_text(errors="replace")[-1000:])
                raise

    def sh(self, command, check=True, deadline_s=DEADLINE_S):
        done = subprocess.run(
            ["ssh", "-F", self.ssh_config, "lab", command],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=deadline_s,
        )
        assert not (check and done.returncode), f"{command}: {done.stdout}{done.stderr}"
        return done.stdout

    def favour_first_cpu(self):
        """Where real cores are short, its other CPUs get what the first one leaves."""
        for thread in Path(f"/proc/{self._qemu.pid}/task").iterdir():
            if re.match(r"CPU [1-9]", (thread / "comm").read_text()):
                os.setpriority(os.PRIO_PROCESS, int(thread.name), 4)

    def reset(self):
        """Reboot with no warning to any program, as after a power cut."""
        boots = self._boots()
        self.sh("(sleep 1; echo b >/proc/sysrq-trigger) >/dev/null 2>&1 &")
        self._disconnect()
        self._wait_for_boot(boots + 1)

    def _boots(self):
        assert self._qemu.poll() is None, "QEMU has ended"
        return self._serial_log.read_text(errors="replace").count(READY)

    def _wait_for_boot(self, count):
        wait_for(lambda: self._boots() >= count, "the lab to boot")
        self.sh(f"date -s @{time.time()}")

    def _disconnect(self):
        subprocess.run(["ssh", "-F", self.ssh_config, "-O", "exit", "lab"], capture_output=True)

    def _write_ssh_files(self):
        for name in ("key", "host_key"):
            run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.files / name)
        known_hosts = self.folder / "known_hosts"
        known_hosts.write_text(f"lab {(self.files / 'host_key.pub').read_text()}")
        self.ssh_config.write_text(f"""
            HostName 127.0.0.1
            Port {self._ssh_port}
            User root
            HostKeyAlias lab
            UserKnownHostsFile {known_hosts}
            IdentityFile {self.files}/key
            IdentitiesOnly yes
            BatchMode yes
            KexAlgorithms curve25519-sha256
            ControlMaster auto
            ControlPath {self.folder}/control
            ControlPersist 120
        """)


@contextmanager
def prepared_machine(image):
    with tempfile.TemporaryDirectory(prefix="vconf-lab-", dir="/tmp") as folder:
        yield Machine(image, Path(folder))
