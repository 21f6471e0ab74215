"""Runs `vconf run --json` on a generated host behind the plug-in protocol."""

import json
import subprocess
import sys
from pathlib import Path

from engine.profile import load_profile
from engine.simulator.profiles import simulated_profile


def responses_through_plugin(shipped_profile, seed, steps, folder):
    """Each step's response times, by VM."""
    plugin = [sys.executable, str(Path(__file__).with_name("simulated_plugin.py"))]
    lines = ["[host]", 'kind = "plugin"', "reserve_memory_mib = 0"]
    lines.append(f"command = {json.dumps([*plugin, shipped_profile, str(seed)])}")
    for name, vm in simulated_profile(load_profile(shipped_profile), seed).vm.items():
        lines += [f"[vm.{name}]", f"sla_ms = {vm.sla_ms!r}"]
    profile = folder / f"plugin-{seed}.toml"
    profile.write_text("\n".join(lines))
    options = ["--profile", profile, "--state-dir", folder, "--steps", str(steps), "--mode", "auto"]
    command = [sys.executable, "-m", "vconf_tui", "run", "--json", *options]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return [[vm["response_ms"] for vm in json.loads(line)["vms"]] for line in output.splitlines()]
