"""The profile's [simulation] table."""

from engine.settings import Section


class SimulationSettings(Section):
    pass
