import socket

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from engine.errors import VconfError
from engine.profile import Profile
from engine.remote.metrics import exposition, serve_metrics
from engine.store.settings import MetricsSettings
from tests.console.scenes import snapshot, vm


def parsed(text):
    families = text_string_to_metric_families(text)
    return {(s.name, s.labels.get("vm")): s.value for family in families for s in family.samples}


def test_it_is_off_unless_asked_for_and_then_on_loopback():
    assert Profile().metrics is None
    assert Profile.model_validate({"metrics": {}}).metrics.address.is_loopback


def test_figures_are_in_base_units_and_unknown_ones_are_absent():
    odd = 'a"} 1\nvconf_reward'
    values = parsed(exposition(snapshot(vm("web"), vm(odd, response_ms=None))).decode())
    assert values["vconf_vm_response_seconds", "web"] == 0.12
    assert values["vconf_vm_memory_bytes", "web"] == 2**30
    assert values["vconf_vm_energy_joules_total", "web"] == 1.25 * 3.6e6
    assert values["vconf_vm_vcpus", odd.replace("\n", r"\n")] == 2
    assert sum(name == "vconf_vm_response_seconds" for name, _ in values) == 1


def test_stale_figures_are_withheld():
    values = parsed(exposition(snapshot(error="xl timed out")).decode())
    assert values["vconf_host_up", None] == 0
    assert not any(name.startswith(("vconf_vm_", "vconf_reward")) for name, _ in values)


@pytest.mark.anyio
async def test_it_answers_only_for_metrics_and_names_a_port_in_use():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        settings = MetricsSettings(port=taken.getsockname()[1])
        with pytest.raises(VconfError, match=f"port {settings.port}"):
            async with serve_metrics(settings, snapshot):
                pass
    web = httpx.AsyncClient(base_url=f"http://127.0.0.1:{settings.port}", trust_env=False)
    async with serve_metrics(settings, snapshot), web:
        assert (await web.post("/metrics")).status_code == 404
        assert parsed((await web.get("/metrics")).text)["vconf_reward", None] == 0.9
