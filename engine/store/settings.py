"""The profile's [history] and [metrics] tables."""

from engine.settings import Section


class HistorySettings(Section):
    pass


class MetricsSettings(Section):
    pass
