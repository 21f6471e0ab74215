"""The profile's [vm.NAME.probe] table."""

from engine.settings import Section


class ProbeSettings(Section):
    pass
