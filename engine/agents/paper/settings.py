"""The profile's [paper] table. docs/papers.md explains each key."""

from typing import Annotated, Literal

from pydantic import Field

from engine.settings import AnyCase, Mebibytes, ProfilePath, Section

SlaForm = Literal["strict", "soft"]


class PaperSettings(Section):
    """The defaults are the paper's."""

    models: ProfilePath | None = None  # a folder written by `vconf paper train`
    memory_step_mib: Mebibytes = Field(256, ge=64, le=1 << 20)
    weight_step: int = Field(256, ge=1, le=65535)
    max_weight: int = Field(1024, ge=1, le=65535)
    max_total_weight: int | None = Field(None, ge=1, le=1 << 30)
    sla: Annotated[SlaForm, AnyCase] = "strict"
    policy: Annotated[Literal["adaptive", "static"], AnyCase] = "adaptive"
    table_start: Annotated[Literal["auto", "network", "guided", "zeros"], AnyCase] = "auto"
    alpha: float = Field(0.1, gt=0, le=1)
    gamma: float = Field(0.9, ge=0, lt=1)
    epsilon: float = Field(0.1, ge=0, le=1)
