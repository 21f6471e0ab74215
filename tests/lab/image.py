"""Builds the lab's disks and initramfs from Debian's packages, and caches the slow part."""

import fcntl
import gzip
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

import platformdirs

CHECKOUT = Path(__file__).parents[2]
BOOT_SCRIPTS = Path(__file__).parent / "boot"
CACHE = Path(os.environ.get("VCONF_LAB_CACHE") or platformdirs.user_cache_path("vconf-lab"))

COMMON = "linux-image-amd64 busybox-static mount kmod iproute2 procps openssh-server xenstore-utils"
PACKAGES = {
    "xen": f"{COMMON} xen-hypervisor-4.17-amd64 xen-utils-4.17 python3 tmux",
    "libvirt": f"{COMMON} libvirt-daemon libvirt-clients qemu-system-x86",
}
DRIVERS = (
    "virtio_pci virtio_blk virtio_net virtio_balloon crc32c_generic ext4 xen-blkfront xen-netfront"
)


def run(*argv, **options):
    command = [str(word) for word in argv]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@dataclass(frozen=True)
class Image:
    folder: Path

    @property
    def disk(self):
        return self.folder / "disk.img"

    @property
    def kernel(self):
        return self.folder / "vmlinuz"

    @property
    def xen(self):
        return self.folder / "xen"

    def write_initramfs(self, path, programs=()):
        """Busybox, drivers and the checkout's guest reporter. It boots hosts and guests alike."""
        tree = path.with_suffix(".tree")
        shutil.copytree(self.folder / "initramfs", tree)
        shutil.copy(BOOT_SCRIPTS / "init", tree)
        for program in (CHECKOUT / "engine/hosts/xen/guest/vconf-reporter", *programs):
            shutil.copy(program, tree / "bin")
        names = "\n".join(str(each.relative_to(tree)) for each in sorted(tree.rglob("*")))
        run("cpio", "--quiet", "-o", "-H", "newc", "-O", path, input=names, cwd=tree)
        shutil.rmtree(tree)


def cached_image(kind):
    """A Debian 12 root disk for "xen" or "libvirt", built again when its recipe changes."""
    libraries = _libraries() if kind == "xen" else []
    recipe = hashlib.sha256(repr((PACKAGES[kind], DRIVERS, libraries)).encode()).hexdigest()
    folder = CACHE / f"{kind}-{recipe[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            print(f"Building the {kind} image in {folder}", file=sys.stderr)
            for outdated in CACHE.glob(f"{kind}-*"):
                run("rm", "-rf", "--one-file-system", outdated)
            unfinished = Image(folder.with_suffix(".unfinished"))
            unfinished.folder.mkdir()
            _build(unfinished, PACKAGES[kind], libraries)
            unfinished.folder.rename(folder)
    return Image(folder)


def write_disk(tree, path, size):
    run("mke2fs", "-q", "-t", "ext4", "-d", tree, path, size)


def install_product(target):
    """The checkout as its wheel installs it, so that a file left out of it shows, and the tests."""
    _pip_install(target, "--no-deps", CHECKOUT)
    shutil.copytree(CHECKOUT / "tests", target / "tests")


def _build(image, packages, libraries):
    tree = image.folder / "tree"
    run(
        *("mmdebstrap", "--quiet", "--variant=apt", f"--include={packages}"),
        *(f"--aptopt={line}" for line in _apt_options()),
        *("bookworm", tree, *_debian_mirror()),
        env={**os.environ, "INITRD": "No"},
    )
    if libraries:
        for_dom0 = ("--python-version=3.11", "--only-binary=:all:", "--no-compile")
        _pip_install(tree / "opt/libraries", *for_dom0, *libraries)
        # Compiling under emulation would take minutes at each start.
        compile_all = ("python3", "-m", "compileall", "-qq", "-j0", "-x", "/tests?/")
        subprocess.run(["chroot", tree, *compile_all, "/opt/libraries"], check=False)
    (kernel,) = tree.glob("boot/vmlinuz-*")
    shutil.copy(kernel, image.kernel)
    for xen in tree.glob("boot/xen-*.gz"):
        image.xen.write_bytes(gzip.decompress(xen.read_bytes()))
    _collect_initramfs(tree, kernel.name.removeprefix("vmlinuz-"), image.folder / "initramfs")
    (tree / "lab").mkdir()
    write_disk(tree, image.disk, "4G")
    run("rm", "-rf", "--one-file-system", tree)


def _collect_initramfs(tree, kernel_version, target):
    modules = run("chroot", tree, "modprobe", "-aS", kernel_version, "-D", *DRIVERS.split())
    shared_libraries = run("chroot", tree, "ldd", "/usr/bin/xenstore-write")
    programs = f"/bin/busybox /bin/xenstore-write /lib/modules/{kernel_version}/modules.dep"
    for path in set(re.findall(r"/\S+", f"{modules} {shared_libraries} {programs}")):
        source = run("chroot", tree, "realpath", path).strip()
        copy = target / path.lstrip("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(tree / source.lstrip("/"), copy)
    for mount_point in ("dev", "proc", "sys", "mnt", "tmp"):
        (target / mount_point).mkdir()


def _pip_install(target, *arguments):
    quiet = ("-qq", "--root-user-action=ignore", "--no-warn-conflicts")
    run(sys.executable, "-m", "pip", "install", *quiet, "--target", target, *arguments)


def _libraries():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    return [*project["dependencies"], "pytest"]


def _debian_mirror():
    """This machine's own; elsewhere than on Debian, mmdebstrap's default."""
    targets = run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian")
    return targets.split()[:1]


def _apt_options():
    settings = run("apt-config", "dump", "--no-empty", "Acquire").splitlines()
    return [line for line in settings if re.search("Proxy|Check-", line)] + ['Acquire::Retries "3"']
