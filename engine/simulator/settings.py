"""The profile's [simulation] table. docs/simulator.md explains each key."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from engine.samples import MAX_VMS
from engine.settings import (
    AnyCase,
    Mebibytes,
    MemoryUnits,
    ProfilePath,
    Seconds,
    SecondsOrZero,
    Section,
)

Curve = Literal["zipf", "exponential", "linear", "cliff", "sigmoid", "two-tier", "hyperbolic"]
Signal = Literal["performance", "memory", "wait", "disk", "counters", "meter", "dom0"]
Suite = Literal["validation", "test"]
Scenario = Literal["steps", "steady", "traces", "too-small"]
Share = Annotated[float, Field(ge=0, le=1)]
Amount = Annotated[float, Field(ge=0, le=1e9)]
Positive = Annotated[float, Field(ge=1e-3, le=1e9)]
Size = Annotated[Positive, MemoryUnits]


class Workload(Section):
    """What runs in a VM. Costs are for one request."""

    present: bool = True
    rate: Amount = 0  # open load: requests a second
    clients: Amount = 0  # closed load, which replaces the open one
    think_s: Seconds = Field(1.0, alias="think")
    cpu_ms: Positive = 5
    fixed_ms: Amount = 1
    variability: Positive = 1  # scales the time spent queueing
    threads: float = Field(256, ge=1)
    vcpu_cost: Share = 0.01  # extra CPU time for each vCPU past the first
    used_memory_mib: Size = 300
    working_set_mib: Size = 200
    curve: Annotated[Curve, AnyCase] = "zipf"
    skew: Positive = 1
    reads: Amount = 0  # with an empty page cache
    reads_floor: Share = 0.02  # the share of them that no cache prevents
    writes: Amount = 0
    io_wait_share: Share = 1  # of the disk's latency; read-ahead hides the rest
    swap_ios: Amount = 40  # with none of its own memory resident
    warm_s: Seconds = Field(100.0, alias="warm")
    network_kib: Amount = 10
    intensity: Positive = 1  # power drawn by a busy CPU, relative to the usual
    misses_per_kilocycle: Amount = 2


class SimulatedVm(Workload):
    memory_mib: Mebibytes = Field(1024, ge=128)
    max_memory_mib: Mebibytes | None = Field(None, ge=128)
    vcpus: int = Field(2, ge=1)
    max_vcpus: int | None = Field(None, ge=1)
    weight: int = Field(256, ge=1, le=65535)
    trace: ProfilePath | None = None  # scales the load; its busiest interval counts as 1
    trace_start_s: SecondsOrZero = Field(0.0, alias="trace_start")
    trace_speed: Positive = 1


class Phase(Section):
    name: str = ""
    duration_s: Seconds = Field(1200.0, alias="duration")
    power_factor: Positive = 1
    vm: dict[str, Workload] = Field(default_factory=dict)  # only the keys given take effect


class SimulationSettings(Section):
    generate: Annotated[Suite | None, AnyCase] = None  # the seed picks a host from this suite
    scenario: Annotated[Scenario, AnyCase] = "steps"
    traces: tuple[ProfilePath, ...] = ()  # for the "traces" scenario
    speed: Positive = 30
    cpus: int = Field(8, ge=1, le=4096)
    memory_mib: Mebibytes = Field(8192, ge=128)
    dom0_memory_mib: Mebibytes = Field(0, ge=0)
    scheduler: Annotated[Literal["weighted", "lottery"], AnyCase] = "weighted"
    queue: Annotated[Literal["servers", "sharing"], AnyCase] = "servers"
    disk: Annotated[Literal["queue", "knee"], AnyCase] = "queue"
    warming: Annotated[Literal["exponential", "steady"], AnyCase] = "exponential"
    pooling: Share = 0  # 1: a VM's vCPUs queue as one
    spread: Share = 0.5  # 1: a VM short of CPU runs all its vCPUs slowly
    run_queue_delay: Amount = 0.3
    overcommit_cost: Amount = 0.1
    disk_iops: Positive = 2000
    disk_latency_ms: Positive = 3
    disk_channels: float = Field(1, ge=1, le=64)
    io_cpu_ms: Amount = 0.05
    overload_s: Seconds = Field(10.0, alias="overload")
    weight_per_vcpu: bool = False
    slow_balloon: bool = False
    noise: Share = 0.03
    hidden: tuple[Annotated[Signal, AnyCase], ...] = ()
    idle_watts: Positive = 140
    peak_watts: Positive = 290
    vm: dict[str, SimulatedVm] = Field(default_factory=dict, max_length=MAX_VMS)
    phase: tuple[Phase, ...] = Field((), max_length=1000)

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if not self.vm and not self.generate:
            raise ValueError("needs at least one [simulation.vm.NAME] table")
        if self.generate and (self.scenario == "traces") != bool(self.traces):
            raise ValueError('scenario = "traces" and traces = ["load.csv", ...] go together')
        if self.dom0_memory_mib + sum(vm.memory_mib for vm in self.vm.values()) > self.memory_mib:
            raise ValueError("the VMs and dom0 have more memory than memory_mib")
        if unknown := {name for phase in self.phase for name in phase.vm} - self.vm.keys():
            raise ValueError(f"a phase names {min(unknown)!r}, which has no [simulation.vm] table")
        return self
