"""`vconf` as a process of its own, on a `Machine` behind a real plug-in."""

import json
import subprocess
import sys

from tests.control import machine as machine_module
from tests.control.machine import Machine, Vm

VCONF = [sys.executable, "-m", "vconf_tui"]


def busy_machine(**fields):
    """`web` is late and short of CPU, so the default agent acts in its first step."""
    return Machine([Vm("web", cpu_use=2, response_ms=400), Vm("db")], **fields)


def write_host(folder, machine=None, top=""):
    """Returns the profile's path."""
    (machine or busy_machine()).write(folder)
    command = json.dumps([sys.executable, "-S", machine_module.__file__])
    (folder / "host.toml").write_text(
        f'{top}\n[host]\nkind = "plugin"\ncommand = {command}\n'
        "[vm.web]\nsla_ms = 100\nreference_throughput = 125\n"
    )
    return folder / "host.toml"


def requests_in(folder, op=None):
    lines = (folder / "requests.jsonl").read_text().splitlines()
    return [request for request in map(json.loads, lines) if op in (None, request["op"])]


def vconf(*arguments, **options):
    command = [*VCONF, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def json_lines(result):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    assert result.returncode == 0 and "Traceback" not in result.stderr, result.stderr
    return [json.loads(line, parse_constant=refuse) for line in result.stdout.splitlines()]
