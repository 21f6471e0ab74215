"""How much vconf may do."""

from enum import StrEnum


class Mode(StrEnum):
    WATCH = "watch"  # never writes
    ADVISE = "advise"  # proposes; only the admin's commands write
    AUTO = "auto"
