"""Fills in a simulated host that a profile only names."""

from engine.profile import Profile, load_shipped_profile
from engine.simulator.generator import generate_host


def simulated_profile(profile: Profile, seed: int | None) -> Profile:
    """With no [simulation] table the host is the demo's. The profile's own keys win."""
    if profile.simulation is None:
        source = load_shipped_profile("demo")
    elif profile.simulation.generate:
        source = generate_host(profile.simulation, seed or 0)
    else:
        return profile
    vms = dict(source.vm)
    for name, own in profile.vm.items():
        given = {key: getattr(own, key) for key in own.model_fields_set}
        vms[name] = source.settings_for(name).model_copy(update=given)
    return profile.model_copy(update={"simulation": source.simulation, "vm": vms})
