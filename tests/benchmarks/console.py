"""What the console costs, in real terminals: python -m tests.benchmarks.console [PART ...]

Parts: launch, cost, keys, month. The host is the simulator, running in real time inside the
measured process and sampled once a second, so its own work is counted too.
"""

import os
import random
import select
import statistics
import subprocess
import sys
import tempfile
import termios
import time
from contextlib import closing
from pathlib import Path

from engine.store.history_reader import History
from tests.console.tmux import VCONF, Tmux, cpu_seconds, on_a_pty, read_until

COST_S = 120  # two steps of the agent
MONTH_VMS = 3
SIZES = ((80, 24), (200, 50))


def host_options(folder, vms, speed=1):
    rng = random.Random(0)
    lines = [
        'interval = "60s"\nsample_interval = "1s"\n[host]\nkind = "simulated"',
        f"[simulation]\nspeed = {speed}\ncpus = {vms}\nmemory_mib = {1400 * vms}",
        f"disk_iops = {200 * vms}",
    ]
    for n in range(vms):
        lines.append(f"[vm.vm{n:03}]\nsla_ms = {rng.choice([30, 60, 200])}")
        lines.append(f"[simulation.vm.vm{n:03}]\nrate = {rng.randint(10, 170)}\nreads = 1")
    profile = Path(tempfile.mkdtemp(dir=folder)) / "host.toml"
    profile.write_text("\n".join(lines))
    return ["--profile", str(profile), "--state-dir", str(profile.parent)]


def status_mib(pid, field):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def tell(text):
    print(f"{text} (load {os.getloadavg()[0]:.1f})", flush=True)


def launch(folder):
    hosts = {"demo": ["--profile", "demo", "--state-dir", folder]}
    hosts |= {f"{vms} VMs": host_options(folder, vms) for vms in (50, 200)}
    for name, options in hosts.items():
        walls, cpus = [], []
        for _ in range(5):
            start = time.perf_counter()
            with on_a_pty([*VCONF, *options]) as (process, terminal):
                read_until(terminal, b"PENALTY")
                walls.append(time.perf_counter() - start)
                cpus.append(cpu_seconds(process.pid))
        wall, cpu = statistics.median(walls), statistics.median(cpus)
        tell(f"launch to panes, {name}: median {wall:.2f} s, {cpu:.2f} s of CPU")


def cost(folder):
    for vms in (50, 200):
        with Tmux(*SIZES[0]) as small, Tmux(*SIZES[1]) as large:
            pids = [tmux.launch(*host_options(folder, vms)) for tmux in (small, large)]
            time.sleep(3)
            before = [cpu_seconds(pid) for pid in pids]
            time.sleep(COST_S)
            for (width, height), pid, before_s in zip(SIZES, pids, before, strict=True):
                percent = 100 * (cpu_seconds(pid) - before_s) / COST_S
                peak = status_mib(pid, "VmHWM")
                tell(
                    f"{vms} VMs at {width}x{height}: {percent:.1f}% of a core, peak {peak:.0f} MiB"
                )


def key_times_ms(terminal, vms, rounds):
    """From writing a key to reading what only that key puts on the screen."""
    script = [
        (b"j", b"full  2/%d " % vms),
        (b"k", b"full  1/%d " % vms),
        (b"d", b"Throughput"),
        (b"d", b"PENALTY"),
        (b"e", b"DRAM"),
        (b"e", b"PENALTY"),
        (b"M", b"never writes"),
    ]
    rng, times = random.Random(0), []
    for _ in range(rounds):
        for key, sign in script:
            quiet_until = time.monotonic() + rng.uniform(0.1, 0.25)
            while select.select([terminal], [], [], max(quiet_until - time.monotonic(), 0))[0]:
                terminal.read(1 << 20)
            start = time.perf_counter()
            terminal.write(key)
            read_until(terminal, sign)
            times.append(1000 * (time.perf_counter() - start))
        terminal.write(b"\r")
    return times


def keys(folder):
    training = [*VCONF, "train", "--out", f"{folder}/models"]
    for vms, busy in ((50, False), (200, False), (50, True)):
        options = host_options(folder, vms, speed=12)  # the agent learns and decides every 5 s
        with on_a_pty([*VCONF, *options]) as (_, terminal):
            read_until(terminal, b"PENALTY")
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            trainer = subprocess.Popen(training, **quiet) if busy else None
            try:
                times = key_times_ms(terminal, vms, rounds=25)
                assert trainer is None or trainer.poll() is None, "training ended early"
            finally:
                if trainer:
                    trainer.kill()
        median, p95 = (statistics.quantiles(times, n=20)[index] for index in (9, 18))
        what = f"key to screen, {vms} VMs at 200x50{', beside `vconf train`' * busy}"
        tell(f"{what}: median {median:.0f} ms, 95% {p95:.0f} ms, worst {max(times):.0f} ms")


def month(folder):
    """The clock runs as fast as it can; every step is decided, stored and drawn."""
    options = host_options(folder, MONTH_VMS, speed=10**6)
    with on_a_pty([*VCONF, *options]) as (process, terminal):
        termios.tcsetwinsize(terminal, (24, 80))
        read_until(terminal, b"last change")
        (path,) = Path(options[-1]).rglob("history.db")
        with closing(History(path)) as history:
            for day in (1, 5, 10, 20, 30):
                while history.now_s() < day * 86400:
                    time.sleep(0.02)
                    while select.select([terminal], [], [], 0)[0]:
                        terminal.read(1 << 20)
                memory, stored = status_mib(process.pid, "VmRSS"), path.stat().st_size / 2**20
                tell(f"day {day}, {MONTH_VMS} VMs: {memory:.1f} MiB, history {stored:.0f} MiB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for part in sys.argv[1:] or ("launch", "cost", "keys", "month"):
            globals()[part](scratch)
