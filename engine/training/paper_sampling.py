"""Runs the paper's traversal on a host, and writes and reads its samples as JSON lines."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TextIO

import numpy as np
from pydantic import TypeAdapter, ValidationError

from engine.agents.paper.problem import Problem
from engine.agents.paper.traversal import Heading, Sample, Traversal
from engine.agents.paper.workloads import METRICS_PER_VM
from engine.errors import InputError, VconfError
from engine.modes import Mode
from engine.profile import Profile
from engine.session import RunOptions, open_controller
from engine.snapshot import StepReport

RETURN_STEPS = 20
MAX_SAMPLES_BYTES = 256 << 20

_LINE: TypeAdapter[Heading | Sample] = TypeAdapter(Heading | Sample)


def steady_workloads(profile: Profile, name: str | None) -> dict[str, Profile]:
    """A simulation holds each of its phases in turn. A real host runs whatever its admin set up."""
    simulation = profile.simulation
    if not (simulation and simulation.phase and profile.host.kind == "simulated"):
        return {name or "workload": profile}
    held = {
        phase.name or f"phase {index}": profile.model_copy(
            update={"simulation": simulation.model_copy(update={"phase": (phase,)})}
        )
        for index, phase in enumerate(simulation.phase, 1)
    }
    if name is not None and name not in held:
        raise InputError(f"no phase is called {name!r}; expected one of {', '.join(held)}")
    return held if name is None else {name: held[name]}


def open_samples(path: Path) -> TextIO:
    """For appending. Each line is written at once, so that an interrupted run loses none."""
    if path.is_file() and path.stat().st_size:
        read_samples([path])  # never append to some other file
    try:
        return path.open("a", encoding="utf-8", buffering=1)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


async def collect_samples(
    workloads: dict[str, Profile],
    options: RunOptions,
    steps: int,
    file: TextIO,
    on_step: Callable[[], None],
) -> None:
    rng = np.random.default_rng(options.seed)
    options = replace(options, mode=Mode.AUTO, agent="traversal")
    for name, profile in workloads.items():
        await _traverse(profile, options, Traversal(profile, name, steps, rng), file, on_step)


async def _traverse(
    profile: Profile,
    options: RunOptions,
    traversal: Traversal,
    file: TextIO,
    on_step: Callable[[], None],
) -> None:
    def save(_: StepReport) -> None:
        while traversal.unsaved:
            file.write(traversal.unsaved.pop(0).model_dump_json() + "\n")
        on_step()

    async with open_controller(profile, options, lambda *_: traversal) as controller:
        await controller.run(traversal.steps, save)
        if controller.snapshot().simulated:
            return
        for _ in range(RETURN_STEPS):
            if traversal.back_at_start:
                return
            await controller.run(1)
    raise VconfError("the samples are kept, but some sizes are not back; see `vconf status`")


def read_samples(paths: Sequence[Path]) -> tuple[Problem, list[Sample]]:
    problem, samples = None, []
    for where, line in _lines(paths):
        if isinstance(line, Heading):
            problem = problem or line.problem
            if _grid(line.problem) != _grid(problem):
                raise InputError(f"{where}: these samples are of other VMs or steps than the first")
        elif problem and _fits(line, problem):
            samples.append(line)
        else:
            raise InputError(f"{where}: this sample does not fit the heading above it")
    if problem is None:
        raise InputError(f"{paths[0]} holds no samples")
    return problem, samples


def _grid(problem: Problem) -> object:
    """Free memory, and so the highest levels, may differ between runs."""
    return problem.vms, [each.model_dump(exclude={"top"}) for each in problem.parameters]


def _fits(sample: Sample, problem: Problem) -> bool:
    shape = len(problem.parameters), METRICS_PER_VM * len(problem.vms)
    return (len(sample.state), len(sample.metrics)) == shape


def _lines(paths: Sequence[Path]) -> Iterator[tuple[str, Heading | Sample]]:
    for path in paths:
        try:
            with path.open("rb") as file:
                content = file.read(MAX_SAMPLES_BYTES + 1)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from error
        if len(content) > MAX_SAMPLES_BYTES:
            raise InputError(f"{path}: a file of samples may have at most 256 MiB")
        for number, line in enumerate(content.decode("utf-8-sig", "replace").split("\n"), 1):
            where = f"{path}, line {number}"
            try:
                if line.strip():
                    yield where, _LINE.validate_json(line)
            except ValidationError as error:
                raise InputError(f"{where}: not written by `vconf paper sample`") from error
