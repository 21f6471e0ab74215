"""The states and actions of section 3.2.

A state holds a level for each parameter: its size, in steps above its lowest. Action 0 is nop;
actions 2p + 1 and 2p + 2 raise and lower parameter p by one step. Arrays hold a state in each row.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, model_validator

from engine.agents.interface import Guest, Situation
from engine.profile import Profile
from engine.samples import Resource

Levels = NDArray[np.int64]
Mask = NDArray[np.bool_]

NOP = 0
MOST_LISTED_STATES = 1000  # visiting each once takes 17 hours


class Parameter(BaseModel):
    model_config = ConfigDict(frozen=True)

    vm: str
    resource: Resource
    lowest: int = Field(ge=0, lt=1 << 40)
    step: int = Field(ge=1, lt=1 << 40)
    top: int = Field(ge=1, lt=1 << 20)  # the highest level

    def size(self, level: int) -> int:
        return self.lowest + level * self.step

    def level(self, size: int) -> int:
        return math.floor((size - self.lowest) / self.step + 0.5)


class Problem(BaseModel):
    model_config = ConfigDict(frozen=True)

    vms: tuple[str, ...]
    parameters: tuple[Parameter, ...]
    rooms: dict[Resource, int]  # the most that a resource's levels may add up to

    @model_validator(mode="after")
    def _names_its_vms(self) -> Self:
        if not {parameter.vm for parameter in self.parameters} <= set(self.vms):
            raise ValueError("a parameter belongs to none of the VMs")
        return self

    @classmethod
    def of(cls, situation: Situation, profile: Profile) -> Self:
        """The sizes that are whole steps away from the present ones."""
        guests = sorted(situation.guests, key=lambda guest: guest.name)
        unspent = {Resource.MEMORY: situation.spendable_mib}
        if most := profile.paper.max_total_weight:
            unspent[Resource.WEIGHT] = most - sum(guest.sample.weight or 0 for guest in guests)
        found = [each for guest in guests for each in _parameters(guest, situation, profile)]
        rooms: dict[Resource, int] = {}
        for parameter, level in found:
            if (resource := parameter.resource) in unspent:
                spare = max(unspent[resource], 0) // parameter.step
                rooms[resource] = rooms.get(resource, spare) + level
        parameters = tuple(
            parameter.model_copy(update={"top": top})
            for parameter, _ in found
            if (top := min(parameter.top, rooms.get(parameter.resource, parameter.top)))
        )
        return cls(vms=tuple(guest.name for guest in guests), parameters=parameters, rooms=rooms)

    @property
    def action_count(self) -> int:
        return 2 * len(self.parameters) + 1

    @cached_property
    def tops(self) -> Levels:
        return np.array([parameter.top for parameter in self.parameters], dtype=np.int64)

    def columns(self, resource: Resource) -> Mask:
        return np.array([each.resource is resource for each in self.parameters], dtype=bool)

    def state(self, situation: Situation) -> Levels:
        samples = {guest.name: guest.sample for guest in situation.guests}
        levels = [each.level(samples[each.vm].size(each.resource) or 0) for each in self.parameters]
        return np.array(levels, dtype=np.int64)

    def valid(self, states: Levels) -> Mask:
        """For each state, the actions that break no constraint."""
        valid = self._within_limits(states)
        for columns, room in self._budgets:
            valid[:, 1::2] &= ~(columns & (states[:, columns].sum(axis=1, keepdims=True) >= room))
        return valid

    def allowed(self, situation: Situation) -> Mask:
        """The valid actions that the guard would pass now. Free memory is as seen, not planned."""
        state = self.state(situation)[None]
        memory = np.append(False, np.repeat(self.columns(Resource.MEMORY), 2))
        allowed: Mask = np.where(memory, self._within_limits(state)[0], self.valid(state)[0])
        guests = {guest.name: guest for guest in situation.guests}
        for action in np.flatnonzero(allowed)[1:]:
            parameter, change = self.move(int(action))
            guest = guests[parameter.vm]
            value = (guest.sample.size(parameter.resource) or 0) + change
            affordable = not memory[action] or change <= max(situation.spendable_mib, 0)
            allowed[action] = affordable and guest.clamp(parameter.resource, value) == value
        return allowed

    def move(self, action: int) -> tuple[Parameter, int]:
        """The parameter that an action other than nop changes, and by how much."""
        parameter = self.parameters[(action - 1) // 2]
        return parameter, parameter.step if action % 2 else -parameter.step

    def after(self, states: Levels, actions: Levels) -> Levels:
        moved, rows = states.copy(), np.flatnonzero(actions)
        moved[rows, (actions[rows] - 1) // 2] += np.where(actions[rows] % 2, 1, -1)
        return moved

    def random_states(self, count: int, rng: np.random.Generator) -> Levels:
        """Scattered over the valid states."""
        states = rng.integers(0, self.tops + 1, (count, len(self.tops)))
        for columns, room in self._budgets:
            shares = rng.dirichlet(np.ones(columns.sum() + 1), count)[:, 1:]
            edges = np.minimum((shares.cumsum(axis=1) * (room + 1)).astype(np.int64), room)
            states[:, columns] = np.minimum(np.diff(edges, prepend=0), self.tops[columns])
        return states

    @cached_property
    def listed_states(self) -> Levels | None:
        """Every state, if there are few enough to visit."""
        states = np.zeros((1, 0), dtype=np.int64)
        for width, top in enumerate(self.tops, 1):
            levels = np.tile(np.arange(min(top, MOST_LISTED_STATES) + 1), len(states))
            states = np.column_stack([states.repeat(len(levels) // len(states), axis=0), levels])
            for columns, room in self._budgets:
                states = states[states[:, columns[:width]].sum(axis=1) <= room]
            if len(states) > MOST_LISTED_STATES:
                return None
        return states

    @cached_property
    def _budgets(self) -> list[tuple[Mask, int]]:
        return [(self.columns(resource), max(room, 0)) for resource, room in self.rooms.items()]

    def _within_limits(self, states: Levels) -> Mask:
        within = np.ones((len(states), self.action_count), dtype=bool)
        within[:, 1::2], within[:, 2::2] = states < self.tops, states > 0
        return within


def _parameters(
    guest: Guest, situation: Situation, profile: Profile
) -> Iterator[tuple[Parameter, int]]:
    """Each size of this VM that can change, with its present level."""
    vm, own, paper = guest.sample, profile.settings_for(guest.name), profile.paper
    host = situation.observation.sample
    most_mib = min(vm.max_memory_mib, own.max_memory_mib or host.memory_mib)
    most_vcpus = min(vm.max_vcpus, own.max_vcpus or host.cpus, host.cpus)
    limits = {
        Resource.MEMORY: (own.min_memory_mib, most_mib, paper.memory_step_mib),
        Resource.VCPUS: (1, most_vcpus, 1),
        Resource.WEIGHT: (host.weight_scale.lowest, paper.max_weight, paper.weight_step),
    }
    for resource, (low, high, step) in limits.items():
        if own.managed and (size := vm.size(resource)) is not None:
            below, above = max(size - low, 0) // step, max(high - size, 0) // step
            if top := below + above:
                lowest = size - below * step
                parameter = Parameter(
                    vm=vm.name, resource=resource, lowest=lowest, step=step, top=top
                )
                yield parameter, below
