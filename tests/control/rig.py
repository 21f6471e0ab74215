"""The real controller and plug-in backend on a `Machine`, in this process and with no sleeping."""

import asyncio
import json
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from engine.agents.interface import Agent, Decision
from engine.changes import Proposal
from engine.controller import Controller, Services
from engine.hosts.plugin import PluginHost
from engine.modes import Mode
from engine.profile import Profile
from engine.samples import Resource
from engine.store.state import StateStore
from engine.watcher import Watcher
from tests.control.machine import asked_for

MEMORY, VCPUS, WEIGHT = Resource


class RigHost(PluginHost):
    """Adds what the protocol cannot say: `traits`, and Xen's balloon target."""

    def __init__(self, machine):
        super().__init__(self, ["rig"], Path("/"))
        self.machine, self.answer = machine, machine.answer
        self.traits, self.shows_targets, self.requests = {}, False, []

    async def ask(self, request):
        self.requests.append(request)
        reply = self.answer(request)
        return await reply if asyncio.iscoroutine(reply) else reply

    async def observe(self):
        sample = await super().observe()
        true_vms = {vm.id: vm for vm in self.machine.vms}
        vms = []
        for vm in sample.vms:
            traits = true_vms[vm.id].traits
            if self.shows_targets:
                traits = traits | {"target_memory_mib": true_vms[vm.id].target_mib}
            vms.append(replace(vm, **traits) if traits else vm)
        return replace(sample, vms=tuple(vms), **self.traits)


class WishfulAgent(Agent):
    """Proposes `wishes`, whatever the guard's ranges say."""

    def __init__(self):
        self.wishes, self.situation, self.too_small = [], None, False
        self.foreseen = None

    def decide(self, situation):
        self.situation = situation
        proposals = tuple(Proposal(*wish, "wished", self.foreseen) for wish in self.wishes)
        return Decision(proposals, host_too_small=self.too_small)


class Rig:
    def __init__(
        self, machine, profile=None, mode=Mode.AUTO, agent=None, path=None, power=None, **host
    ):
        self.machine, self.path, self.power = machine, path, power
        self.profile = Profile.model_validate(profile or {})
        self.agent = agent or WishfulAgent()
        self.host = RigHost(machine)
        vars(self.host).update(host)
        self.announced, self.report = [], None
        self._runner, self.store = asyncio.Runner(), None
        self.start(mode)

    def start(self, mode=None):
        """As after a crash, if a controller was running: nothing is saved first."""
        if self.store:
            self.store.close()
        self.store = StateStore(self.path)

        async def start():
            watcher = Watcher(self.profile, self.host, self.store)
            services = Services(on_alert=self.announced.append)
            if self.power:
                watcher = Watcher(self.profile, self.host, self.store, on_span=self.power.record)
                services = replace(services, estimate_power=self.power.estimate)
            await watcher.start()
            return Controller(watcher, self.agent, "rig", mode or self.controller.mode, services)

        self.controller = self.run(start())

    def close(self):
        self.store.close()
        self._runner.close()

    def run(self, coroutine):
        return self._runner.get_loop().run_until_complete(coroutine)

    def step(self, *wishes, times=1):
        """The (VM, resource, value) requests that reached the host."""
        self.agent.wishes = wishes
        mark = len(self.host.requests)
        self.run(self.controller.run(times, lambda report: setattr(self, "report", report)))
        return self.writes(mark)

    def send(self, command):
        return self.run(self.controller.send(command))

    def writes(self, since=0):
        requests = (each for each in self.host.requests[since:] if each["op"] == "set")
        return [(each["id"].removeprefix("id-"), *asked_for(each)) for each in requests]

    def steps_with_a_write(self, *wishes, steps):
        return [number for number in range(steps) if self.step(*wishes)]

    def snapshot(self):
        return self.run(anext(self.controller.snapshots()))

    def view(self, name):
        return next(vm for vm in self.snapshot().vms if vm.name == name)

    def guest(self, name):
        return next(each for each in self.agent.situation.guests if each.name == name)

    @property
    def alerts(self):
        return {(alert.kind, alert.vm) for alert in self.snapshot().alerts}


def journal_in(path, last=-1):
    """Read with none of vconf's code. Oldest first."""
    with closing(sqlite3.connect(path)) as db:
        rows = db.execute("SELECT change FROM journal ORDER BY id DESC LIMIT ?", (last,))
        return [json.loads(text) for (text,) in rows][::-1]
