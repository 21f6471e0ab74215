"""A real-time plug-in whose VM lives in files, so that every copy of it sees the same host.

It serves 100 requests a second for each vCPU. A file named after a field holds that field.
"""

import json
import os
import sys
import time
from pathlib import Path

FOUND = {"name": "web", "memory_mib": 1024, "vcpus": 2, "weight": 256, "used_mib": 600}


def observe():
    vm = {
        key: json.loads(Path(key).read_text()) if Path(key).exists() else value
        for key, value in FOUND.items()
    }
    vm |= {"id": "1", "max_memory_mib": 4096, "max_vcpus": 4, "cpu_seconds": time.time() / 9}
    vm |= {"throughput": 100 * vm["vcpus"], "response_ms": 20}
    if vm["used_mib"] is not None:
        vm["available_memory_mib"] = vm["memory_mib"] - vm["used_mib"]
    host = {"time": time.time(), "cpus": 8, "memory_mib": 3072}
    return {**host, "free_memory_mib": 3072 - vm["memory_mib"], "vms": [vm]}


def resize(request):
    (resource,) = request.keys() & FOUND.keys()
    if Path(f"refuse-{resource}-{request[resource]}").exists():
        return {"ok": False, "error": "no can do"}
    if Path(f"ignore-{resource}-{request[resource]}").exists():
        return {"ok": True}
    scratch = Path(f"scratch{os.getpid()}")
    scratch.write_text(str(request[resource]))
    scratch.replace(resource)
    with Path("writes").open("a") as writes:
        print(resource, request[resource], file=writes)
    return {"ok": True}


if __name__ == "__main__":
    for line in sys.stdin:
        request = json.loads(line)
        print(json.dumps(observe() if request["op"] == "observe" else resize(request)), flush=True)
