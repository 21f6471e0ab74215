"""Puts a controller together from a profile, and takes it apart again."""

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import anyio
import numpy as np

from engine.agents.interface import Agent
from engine.agents.registry import AgentFactory, agent_factory
from engine.agents.static import StaticAgent
from engine.alert_command import alert_command
from engine.controller import Controller, Services
from engine.errors import InputError
from engine.hosts.factory import reach_host
from engine.hosts.file_lock import file_lock
from engine.hosts.interface import Host
from engine.hosts.runner import Runner
from engine.modes import Mode
from engine.observation import Observation
from engine.power.monitor import StoredPowerError, open_power
from engine.probes.collector import open_probes
from engine.profile import Profile
from engine.samples import HostSample
from engine.snapshot import Snapshot
from engine.store.state import StateStore, StoreError, host_folder, make_private_folder
from engine.tasks import task_group
from engine.watcher import Watcher

LOOK_S = 1.0
PROBE_WAIT_S = 0.7


@dataclass(frozen=True, slots=True)
class RunOptions:
    mode: Mode | None = None
    state_dir: Path | None = None
    agent: str | None = None
    seed: int | None = None
    paced: bool = False  # slow a virtual clock down for a person to watch
    allow_exploration: bool = False


@asynccontextmanager
async def open_controller(
    profile: Profile, options: RunOptions, make_agent: AgentFactory | None = None
) -> AsyncIterator[Controller]:
    """`make_agent` stands in for an agent that has no place in the registry."""
    agent_name = options.agent or profile.agent
    try:
        make_agent = make_agent or agent_factory(agent_name)
    except InputError as error:
        raise error if options.agent else InputError(f"{profile.path}: agent: {error}") from None
    async with task_group() as tasks, AsyncExitStack() as stack:
        on_alert = stack.enter_context(alert_command(profile, tasks))
        profile, _, runner, host = await stack.enter_async_context(
            reach_host(profile, options.seed)
        )
        agent = make_agent(profile, np.random.default_rng(options.seed))
        folder = host_folder(options.state_dir, host.identity, host.simulated)
        socket_path = folder / "control.sock"
        # A seed fixes a simulated run, so that run neither reads nor leaves what was learned.
        fresh = host.simulated and options.seed is not None
        with suppress(OSError):  # the store reports it
            make_private_folder(folder)
        if not host.simulated:
            await stack.enter_async_context(host.lock(str(socket_path)))
        elif not fresh and os.access(folder, os.W_OK):
            await stack.enter_async_context(file_lock(folder / "lock", str(socket_path)))
        store = StateStore(None if fresh else folder / "state.db")
        stack.callback(store.close)
        if store.started_afresh and not host.simulated:
            _leave_auto_mode(profile, store)
        _resume_learning(agent, f"agent {agent_name}", store)
        watcher, services = await _watch(stack, profile, runner, host, store)
        if agent.explores_at_random and not (host.simulated or options.allow_exploration):
            raise InputError(
                f"the {agent_name} agent tries sizes at random, which can hurt production VMs; "
                "add --allow-exploration to run it on this host"
            )
        mode = options.mode or _usual_mode(profile, host, store)
        services = replace(services, on_alert=on_alert)
        controller = Controller(watcher, agent, agent_name, mode, services, options.paced)
        controller.folder, controller.socket_path = folder, socket_path
        stack.callback(controller.save)
        yield controller


async def look(profile: Profile, state_dir: Path | None = None) -> Snapshot:
    """One look. It takes no lock and writes nothing."""
    async with task_group(), AsyncExitStack() as stack:
        profile, _, runner, host = await stack.enter_async_context(reach_host(profile))
        folder = host_folder(state_dir, host.identity, host.simulated)
        store = StateStore.copy_of(folder / "state.db")
        stack.callback(store.close)
        watcher, services = await _watch(stack, profile, runner, host, store)
        if not watcher.sample.virtual_clock:
            await anyio.sleep(LOOK_S)
        elif host.simulated:
            watcher.timeline.note_virtual_wait(profile.interval_s)
            await host.advance(profile.interval_s)
        await watcher.start()
        mode = _usual_mode(profile, host, store)
        return Controller(watcher, StaticAgent(), profile.agent, mode, services).snapshot()


async def state_folder(profile: Profile, state_dir: Path | None) -> Path:
    """Where this host's state is. Takes no lock and creates nothing."""
    async with task_group(), reach_host(profile) as reached:
        return host_folder(state_dir, reached.host.identity, reached.host.simulated)


def _usual_mode(profile: Profile, host: Host, store: StateStore) -> Mode:
    chosen = store.items.get("mode", b"").decode(errors="replace")
    if chosen in tuple(Mode):
        return Mode(chosen)
    return profile.mode or (Mode.AUTO if host.simulated else Mode.ADVISE)


def _leave_auto_mode(profile: Profile, store: StateStore) -> None:
    """The pins went with the damaged file, so auto mode is the admin's to choose again."""
    if profile.mode is Mode.AUTO:
        store.items["mode"] = Mode.ADVISE.encode()
        with suppress(StoreError):  # shown as an alert
            store.save({"mode": Mode.ADVISE.encode()})


def _resume_learning(agent: Agent, item: str, store: StateStore) -> None:
    if store.items.get(item):
        try:
            agent.load(store.items[item])
        except ValueError:
            store.keep_damaged_item(item)


async def _watch(
    stack: AsyncExitStack, profile: Profile, runner: Runner, host: Host, store: StateStore
) -> tuple[Watcher, Services]:
    probes = await stack.enter_async_context(open_probes(profile))
    try:
        stored = store.items.get("power") or None
        power = await stack.enter_async_context(open_power(profile.power, runner, stored))
    except* StoredPowerError:
        store.keep_damaged_item("power")
        power = await stack.enter_async_context(open_power(profile.power, runner, None))

    def annotate(sample: HostSample) -> HostSample:
        return power.annotate(probes.annotate(sample, profile.interval_s))

    def on_span(observation: Observation) -> None:
        power.record(observation)

    watcher = Watcher(profile, host, store, annotate, on_span)
    await probes.settle(PROBE_WAIT_S)
    await watcher.start()
    return watcher, Services(power.estimate, power.dump, power.problems, probes.problems)
