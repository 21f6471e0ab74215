"""The control loop. It publishes snapshots and accepts commands."""

import time
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import anyio

from engine import commands
from engine.actuator import Actuator
from engine.agents.interface import Agent, Decision
from engine.alerts import Alerts
from engine.changes import Change
from engine.commands import Command, Reply
from engine.containment import ContainedAgent
from engine.errors import HostError
from engine.guard import Guard
from engine.modes import Mode
from engine.observation import Observation
from engine.overrides import Overrides
from engine.planner import Plan, make_plan, survey
from engine.power.estimate import PowerEstimate
from engine.scoring import Scoreboard
from engine.snapshot import Alert, Snapshot, StepReport
from engine.store.state import StoreError
from engine.views import host_cpu_use, vm_views
from engine.watcher import Watcher

SAVE_EVERY_S = 5.0  # of real time: a virtual clock makes hundreds of steps a second
PLUGIN_STEP_S = 2.0  # the pace of a virtual clock that somebody is watching


@dataclass(frozen=True, slots=True)
class Services:
    """The parts that a benchmark can do without."""

    estimate_power: Callable[[Observation], PowerEstimate | None] = lambda observation: None
    dump_power: Callable[[], bytes] = bytes
    power_problems: Callable[[], tuple[str, ...]] = tuple
    probe_problems: Callable[[], Mapping[str, str]] = dict
    on_alert: Callable[[Alert], None] = lambda alert: None


class Controller:
    folder: Path
    socket_path: Path

    def __init__(
        self,
        watcher: Watcher,
        agent: Agent,
        agent_name: str,
        mode: Mode,
        services: Services,
        paced: bool = False,
    ) -> None:
        """`watcher` has its baseline. A paced virtual clock runs slowly enough to watch."""
        self._watcher, self._agent, self._agent_name = watcher, ContainedAgent(agent), agent_name
        self._services, self._paced = services, paced
        self._actuator = Actuator(watcher, mode, self._publish)
        self._overrides = Overrides(watcher, self._actuator, self._agent)
        self._alerts = Alerts(watcher)
        self._decision = Decision()
        self._advice: list[Change] = []
        self._history_problem: str | None = None
        self._steps = 0
        self._step_due = anyio.current_time() + self._real_interval_s
        self._saved_at = time.monotonic()
        self._turn = anyio.Lock()  # one conversation with the host at a time
        self._step_now, self._published = anyio.Event(), anyio.Event()
        self._latest: Snapshot | None = None
        self._alerts.update(self._problems())

    @property
    def mode(self) -> Mode:
        return self._actuator.mode

    async def run(
        self, steps: int | None = None, on_step: Callable[[StepReport], None] | None = None
    ) -> None:
        last_step = None if steps is None else self._steps + steps
        while self._steps != last_step:
            await self._wait_interval()
            async with self._turn:
                report = await self._step()
            self._publish()
            if on_step:
                on_step(report)

    async def _step(self) -> StepReport:
        watcher = self._watcher
        self._steps += 1
        if not await watcher.refresh():
            self._raise_alerts()
            self._publish()
            return StepReport(replace(self.snapshot(), reward=None), (), None)
        observation, board = watcher.close_interval()
        guard = watcher.guard_for(observation, board)
        plan = await self._plan(guard, observation, board)
        self._decision, self._advice = plan.decision, []
        measured = self._snapshot_of(guard, observation, board)
        if self._actuator.paused or self.mode is Mode.WATCH:
            changes = []
        elif self.mode is Mode.AUTO:
            changes = await self._actuator.apply(guard, plan.orders)
        else:
            changes = self._actuator.advise(guard, plan.orders)
            self._advice = [each for each in changes if not each.refusal]
        problems = self._services.probe_problems()
        self._alerts.note_step(observation, board, plan.decision.host_too_small, problems)
        self._raise_alerts()
        if time.monotonic() - self._saved_at >= SAVE_EVERY_S:
            self.save()
        snapshot = replace(measured, advice=tuple(self._advice), alerts=self._alerts.active)
        return StepReport(snapshot, tuple(changes), plan.decide_ms)

    async def _plan(self, guard: Guard, observation: Observation, board: Scoreboard) -> Plan:
        situation, rescues = survey(self._watcher, guard, observation, board)
        plan = partial(make_plan, self._watcher, self._agent, situation, rescues)
        # Where time passes, somebody may be pressing keys meanwhile.
        return await anyio.to_thread.run_sync(plan) if self._real_interval_s else plan()

    async def _wait_interval(self) -> None:
        """Sample for the panes until the step is due."""
        watcher, real_interval_s = self._watcher, self._real_interval_s
        virtual, interval_s = watcher.sample.virtual_clock, watcher.profile.interval_s
        # A plug-in's virtual clock is moved once for each interval.
        sampled = not virtual or watcher.host.simulated
        period_s = watcher.profile.sample_interval_s if sampled else real_interval_s
        # After a slow step, the next one still gets half an interval to measure.
        self._step_due = max(self._step_due, anyio.current_time() + real_interval_s / 2)
        virtual_left_s = interval_s
        while (left_s := self._step_due - anyio.current_time()) > 0:
            last = left_s < 1.5 * period_s
            with anyio.move_on_after(left_s if last else period_s):
                await self._step_now.wait()
            if last or self._step_now.is_set():
                break
            async with self._turn:
                if virtual:
                    slice_s = min(period_s / real_interval_s * interval_s, virtual_left_s / 2)
                    virtual_left_s -= slice_s
                    await self._advance(slice_s)
                await watcher.refresh()
            self._raise_alerts()
            self._publish()
        self._step_now = anyio.Event()
        self._step_due = anyio.current_time() + real_interval_s
        if virtual:
            async with self._turn:
                await self._advance(virtual_left_s)

    async def _advance(self, seconds: float) -> None:
        self._watcher.timeline.note_virtual_wait(seconds)
        with suppress(HostError):  # the next sample tells whether the clock moved
            await self._watcher.host.advance(seconds)

    @property
    def _real_interval_s(self) -> float:
        watcher = self._watcher
        if not watcher.sample.virtual_clock:
            return watcher.profile.interval_s
        if not self._paced:
            return 0.0
        speed = watcher.host.speed
        return watcher.profile.interval_s / speed if speed else PLUGIN_STEP_S

    async def send(self, command: Command) -> Reply:
        reply = await self._obey(command)
        if not (isinstance(command, commands.SetSize) and command.preview):
            self._publish()
        return reply

    async def settle(self) -> None:
        """Give pending changes a few seconds to be confirmed."""
        async with self._turn:
            records = self._watcher.ledger.records
            asked = [(name, each) for name, record in records.items() for each in record.requests]
            await self._actuator.await_requests(asked, patiently=True)
        self._publish()

    async def _obey(self, command: Command) -> Reply:
        match command:
            case commands.SetMode(mode):
                return self._set_mode(mode)
            case commands.PauseAgent(paused):
                self._actuator.paused, self._advice = paused, []
                return Reply(True, "the agent is paused" if paused else "the agent is running")
            case commands.StepNow():
                self._step_now.set()
                return Reply(True, "stepping now")
            case commands.PinVm() | commands.UnpinVm():
                return self._overrides.change_pins(command)
            case commands.SetSize(preview=True):
                return await self._overrides.set_size(command)
            case commands.AnswerAdvice(accept=False):
                return await self._answer(command)
            case commands.Restore() if self.mode is not Mode.WATCH:
                # A store that takes no write may not have given the found sizes either.
                if not (reply := self._set_mode(Mode.ADVISE)).ok:
                    return replace(reply, message=f"nothing was restored; {reply.message}")
        async with self._turn:
            if not await self._watcher.refresh():
                return Reply(False, f"the host cannot be read: {self._watcher.error}")
            if isinstance(command, commands.SetSize):
                reply = await self._overrides.set_size(command)
            elif isinstance(command, commands.Undo):
                reply = await self._overrides.undo(command)
            elif isinstance(command, commands.AnswerAdvice):
                reply = await self._answer(command)
            else:
                reply = await self._overrides.restore(command.confirmed)
            await self._watcher.refresh()
        return reply

    def _set_mode(self, mode: Mode) -> Reply:
        self._actuator.mode, self._advice = mode, []
        try:
            self._watcher.save({"mode": mode.encode()})
        except StoreError as error:
            return Reply(False, f"{mode} mode, for this run only: {error}")
        return Reply(True, f"{mode} mode")

    async def _answer(self, command: commands.AnswerAdvice) -> Reply:
        chosen = [each for each in self._advice if command.vm in (None, each.vm)]
        if not chosen:
            return Reply(False, "there is no advice to answer")
        if command.given_at_s not in (None, chosen[0].time_s):
            return Reply(False, "the advice has changed; look at it again")
        self._advice = [each for each in self._advice if each not in chosen]
        return await self._overrides.accept(chosen) if command.accept else Reply(True, "rejected")

    async def snapshots(self) -> AsyncGenerator[Snapshot, None]:
        while True:
            published = self._published
            yield self.snapshot()
            await published.wait()

    def snapshot(self) -> Snapshot:
        """The latest sample, with rates over the last few seconds."""
        if self._latest is None:
            watcher, live = self._watcher, self._watcher.live
            board = watcher.scorer.score(live, watcher.now_s)
            self._latest = self._snapshot_of(watcher.guard_for(live, board), live, board)
        return self._latest

    def _snapshot_of(self, guard: Guard, observation: Observation, board: Scoreboard) -> Snapshot:
        watcher, sample = self._watcher, observation.sample
        return Snapshot(
            time_s=watcher.now_s,
            step=self._steps,
            host_label=watcher.host.label,
            simulated=watcher.host.simulated,
            virtual_clock=sample.virtual_clock,
            mode=self.mode,
            agent=self._agent_name,
            paused=self._actuator.paused,
            next_step_in_s=max(self._step_due - anyio.current_time(), 0.0),
            cpus=sample.cpus,
            cpu_use=host_cpu_use(observation),
            memory_mib=sample.memory_mib,
            free_memory_mib=sample.free_memory_mib,
            reward=board.reward,
            power=self._services.estimate_power(observation) if observation.span_s > 0 else None,
            vms=vm_views(guard, board, watcher.ledger.records, self._decision.explanations),
            advice=tuple(self._advice),
            recent_changes=tuple(watcher.recent_changes),
            alerts=self._alerts.active,
            error=watcher.error,
            weight_per_vcpu=sample.weight_scale.per_vcpu,
        )

    def _publish(self) -> None:
        """Snapshots are built when somebody reads one."""
        self._latest = None
        self._published.set()
        self._published = anyio.Event()

    def note_history_problem(self, problem: str | None) -> None:
        if problem != self._history_problem:
            self._history_problem = problem
            self._raise_alerts()
            self._publish()

    def _raise_alerts(self) -> None:
        self._alerts.update(self._problems())
        for alert in self._alerts.announce():
            self._services.on_alert(alert)

    def _problems(self) -> dict[str, str | None]:
        return {
            "agent": self._agent.problem,
            "power": "; ".join(self._services.power_problems()),
            "history": self._history_problem,
        }

    def save(self) -> None:
        self._saved_at = time.monotonic()
        items = {"power": self._services.dump_power()}
        if (learned := self._agent.dump()) is not None:
            items[f"agent {self._agent_name}"] = learned
        with suppress(StoreError):  # shown as an alert
            self._watcher.save(items)
