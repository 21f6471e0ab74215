"""A plug-in host on the real clock whose sizes live in vms.json, so that they outlast a run."""

import json
import sys
import time
from pathlib import Path


def make_host(folder, names=("web", "db"), extra=""):
    """Returns the options that point vconf at it."""
    sizes = {name: {"memory_mib": 1024, "vcpus": 2, "weight": 256} for name in names}
    (folder / "vms.json").write_text(json.dumps(sizes))
    (folder / "host.toml").write_text(
        f'interval = "0.3s"\nagent = "static"\n{extra}\n'
        f'[host]\nkind = "plugin"\ncommand = {json.dumps([sys.executable, "-S", __file__])}\n'
    )
    return ["--profile", str(folder / "host.toml"), "--state-dir", str(folder / "state")]


def sizes_in(folder):
    return json.loads((folder / "vms.json").read_text())


def answer(request):
    sizes = sizes_in(Path())
    if request["op"] == "set":
        sizes[request["id"]] |= {key: request[key] for key in request.keys() - {"op", "id"}}
        Path("next.json").write_text(json.dumps(sizes))
        Path("next.json").replace("vms.json")
        return {"ok": True}
    now = time.monotonic()
    usual = {"max_memory_mib": 4096, "max_vcpus": 4, "cpu_seconds": now / 2}
    usual |= {"throughput": 100.0, "response_ms": 20.0}
    vms = [
        {"id": name, "name": name, "available_memory_mib": max(size["memory_mib"] - 300, 0)}
        | size
        | usual
        for name, size in sizes.items()
    ]
    return {"time": now, "cpus": 8, "memory_mib": 16384, "free_memory_mib": 8192, "vms": vms}


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(answer(json.loads(line))), flush=True)
