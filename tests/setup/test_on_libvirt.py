"""A new user's first commands, against a real libvirt and emulated Linux guests."""

import json
import re

import pytest

from tests.lab.libvirt import URI, libvirt_lab

pytestmark = pytest.mark.lab

NO_STATISTICS = "<memballoon model='virtio'/>"


def test_init_doctor_fix_and_calibrate(bench):
    def memory_use(*options):
        done = bench.vconf("doctor", "--json", *options)
        assert done.returncode == 0, done.stderr
        (finding,) = [
            f for f in json.loads(done.stdout)["vms"]["web 1"] if f["topic"] == "memory use"
        ]
        return finding

    def sizes():
        return re.findall(r"(?:CPU\(s\)|Used memory): +(\d+)", lab.virsh("dominfo", "web 1"))

    with libvirt_lab() as lab:
        lab.create("web 1", balloon=NO_STATISTICS)
        bench.profile.write_text(f'[host]\nuri = "{URI}"\n[vm."web 1"]\nmanaged = false')
        bench.profile.write_text(bench.vconf("init").stdout.replace('"60s"', '"5s"'))
        memory_use("--fix")
        assert "period=" not in lab.virsh("dumpxml", "web 1")

        managed = bench.profile.read_text().replace("\nmanaged = false", "\n")
        probe = '[vm."web 1".probe]\nkind = "command"\ncommand = ["echo", \'{"throughput": 50}\']'
        bench.profile.write_text(managed + probe)
        assert memory_use("--fix")["ok"]
        assert "period=" in lab.virsh("dumpxml", "web 1")

        found = sizes()
        done = bench.vconf("calibrate", "web 1", "--for", "15s", "--yes")
        assert done.returncode == 0, done.stderr
        assert "memory 640 -> 768" in done.stderr
        assert "the same vCPUs" in done.stderr
        assert float(done.stdout.split()[-1]) == pytest.approx(50, rel=0.1)
        assert sizes() == found == ["1", "655360"]
