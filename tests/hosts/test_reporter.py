"""The script that runs in guests, against a make-believe /proc and /sys."""

import os
import subprocess

from engine.hosts.xen.reporter import GUEST_FILES, install_script, reporter_report
from engine.hosts.xen.xenstore import DomainKeys
from engine.hosts.xen.xl import Domain

CPUS = "sys/devices/system/cpu"


def test_it_reports_what_the_backend_reads_and_onlines_vcpus(tmp_path, install_tool):
    for path, content in {
        "proc/uptime": "287.79 500.00",
        "proc/meminfo": "MemTotal: 900000 kB\nMemFree: 1024 kB\nMemAvailable:   614400 kB",
        "proc/vmstat": "pgpgin 7\npswpin 1024\npswpout 9",
        f"{CPUS}/cpu1/online": "0",
        "sys/devices/system/xen_memory/target": "1",
    }.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(f"{content}\n")
    install_tool("getconf", "echo 4096")
    install_tool("xenstore-write", 'printf "%s\\n" "$@"; exit 1')  # failing ends the loop
    done = subprocess.run(
        ["sh", GUEST_FILES / "vconf-reporter"],
        env={**os.environ, "VCONF_REPORTER_ROOT": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    key, value = done.stdout.splitlines()
    domain = Domain("vm", 1, 1024, 1, "-b----", 0.0, None)
    report = reporter_report(DomainKeys({f"/local/domain/1/{key}": value}, domain))
    assert (report.available_mib, report.swap_in_mib, report.has_balloon) == (600, 4, True)
    assert (tmp_path / CPUS / "cpu1/online").read_text() == "1\n"


def test_the_install_script_installs_and_starts_it(tmp_path, install_tool):
    install_tool("xenstore-write", "")
    install_tool("systemctl", 'echo "$@"')
    done = subprocess.run(
        ["sh"],
        input=install_script(),
        env={**os.environ, "DESTDIR": str(tmp_path)},
        capture_output=True,
        text=True,
        check=True,
    )
    program = tmp_path / "usr/local/sbin/vconf-reporter"
    assert program.read_text() == (GUEST_FILES / "vconf-reporter").read_text()
    assert os.access(program, os.X_OK)
    assert (tmp_path / "etc/systemd/system/vconf-reporter.service").exists()
    assert "restart vconf-reporter" in done.stdout
