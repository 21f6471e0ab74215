"""A plug-in that misbehaves on cue: before each reply it runs, once, the file `fault.py`."""

import json
import os
import sys
import time
from pathlib import Path

vm = {"id": "1", "name": "web", "memory_mib": 1024, "max_memory_mib": 4096, "vcpus": 2}
vm |= {"max_vcpus": 8, "weight": 256, "cpu_seconds": 1.5}
host = {"cpus": 8, "memory_mib": 8192, "free_memory_mib": 512}

for number, line in enumerate(sys.stdin, start=1):
    with Path("requests.jsonl").open("a") as requests:
        requests.write(line)
    observing = json.loads(line)["op"] == "observe"
    reply = {**host, "time": number, "vms": [dict(vm)]} if observing else {"ok": True}
    scope = {"reply": reply, "line": None, "os": os, "sys": sys, "time": time, "Path": Path}
    if (fault := Path("fault.py")).exists():
        code = fault.read_text()
        fault.unlink()
        exec(code, scope)
    print(scope["line"] or json.dumps(reply), flush=True)
Path("ended-cleanly").touch()
