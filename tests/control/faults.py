"""A seeded run on a machine where everything goes wrong, with the rules checked at every write."""

import json
import random
import sqlite3
from collections import Counter
from contextlib import closing

from engine import commands
from engine.agents.interface import Agent, Decision
from engine.agents.vconf.agent import VconfAgent
from engine.changes import Proposal
from engine.errors import HostError
from engine.modes import Mode
from engine.power.monitor import PowerMonitor
from engine.power.settings import PowerSettings
from engine.profile import Profile
from engine.samples import Obstacles, Resource
from engine.step_json import step_line
from tests.control.checker import INTERVAL_S, Checker
from tests.control.machine import RESOURCES, Machine, Vm, asked_for
from tests.control.rig import Rig

NAN = float("nan")
GUEST_FAULTS = {
    "stalled balloon": {"balloon_mib_per_s": 0},
    "slow balloon": {"balloon_mib_per_s": 3},
    "lying command": {"ignores": True},
    "failing command": {"refuses": True},
    "dead reporter": {"reports": False},
    "paused": {"state": "paused"},
    "migrating": {"state": "migrating"},
    "dead probe": {"lies": {"throughput": None, "response_ms": None}},
    "NaN probe": {"lies": {"throughput": NAN, "response_ms": NAN}},
    "idle": {"lies": {"throughput": 0, "response_ms": None}},
    "absurd load": {"lies": {"throughput": 1e9, "response_ms": 1e-9}},
    "absurd delay": {"lies": {"throughput": 1e-9, "response_ms": 8e7}},
    "absurd report": {"lies": {"available_memory_mib": 1e9}},
    "negative report": {"lies": {"available_memory_mib": -1}},
    "frozen report": {"lies": {"available_memory_mib": 500}},
    "absurd size": {"lies": {"memory_mib": 0}},
}
UPSETS = {  # the chance of each in a step
    "afflict": 0.15,
    "change_load": 0.03,
    "reboot": 0.015,
    "come_or_go": 0.008,
    "reset_counters": 0.01,
    "jump_clock": 0.01,
    "change_outside": 0.015,
    "crash": 0.005,
}
BAD_REPLIES = ({"ok": False}, {"vms": "garbage"}, {"time": NAN, "vms": []}, {"vms": [{"id": 1}]})


class RecklessAgent(Agent):
    """Asks for the edges of what the guard allows, for what lies past them, and for nonsense."""

    def __init__(self, rng):
        self._rng = rng

    def decide(self, situation):
        rng, proposals = self._rng, []
        if rng.random() < 0.01:
            raise ZeroDivisionError
        ranges = {guest.name: guest.ranges for guest in situation.guests}
        for _ in range(rng.randrange(4) if situation.observation.vms else 0):
            vm, resource = rng.choice(situation.observation.vms), rng.choice(list(Resource))
            size = vm.sample.size(resource)
            values = [size * rng.uniform(0.6, 1.6), size * rng.uniform(0, 4), size - 1, size + 1]
            if allowed := ranges.get(vm.name, {}).get(resource):
                values += [allowed.low, allowed.low, allowed.low - 1, allowed.high]
            value = rng.choice([0, -1, NAN, 2**70] if rng.random() < 0.02 else values)
            name = "nobody" if rng.random() < 0.01 else vm.name
            proposals.append(Proposal(name, resource, value, "why not"))
        return Decision(tuple(proposals))


class FaultRun:
    """Its methods are the events; `run` draws them at random, and Hypothesis chooses them."""

    def __init__(self, seed, folder, agent="reckless"):
        self.rng = rng = random.Random(seed)
        self.faults, self.agent_failures = Counter(), []
        self._ailments, self._away, self._skew_s, self._fault_rate = {}, [], 0.0, 0.0
        self._last_set_s, self._loads = {}, {}
        vms = [self._new_vm(f"vm{index}") for index in range(rng.randint(2, 4))]
        vms += [Vm("Domain-0", 1024)] * (rng.random() < 0.4)
        spare_mib = rng.choice([0, 500, 3000])
        self.machine = Machine(vms, sum(vm.memory_mib for vm in vms) + spare_mib, cpus=6)
        settings = {f"vm{index}": {"sla_ms": 100} for index in range(4)}
        settings["vm1"]["min_memory_mib"] = rng.choice([512, 900])
        settings["vm2"]["managed"] = rng.random() < 0.7
        reserve_mib = rng.choice([0, 300])
        profile = {"vm": settings, "host": {"reserve_memory_mib": reserve_mib}}
        self._path = folder / f"{agent}-{seed}.db"
        self.checker = Checker(self.machine, settings, reserve_mib, self._latest_entry)
        self.rig = Rig(
            self.machine,
            profile,
            agent=VconfAgent(Profile.model_validate(profile))
            if agent == "vconf"
            else RecklessAgent(random.Random(seed + 1)),
            path=self._path,
            power=PowerMonitor(PowerSettings()) if agent == "vconf" else None,
            answer=self._answer,
            shows_targets=rng.random() < 0.4,
        )
        self._db = sqlite3.connect(self._path)

    def close(self):
        with closing(self._db):
            self.rig.close()
        self._path.unlink()

    def run(self, steps):
        for _ in range(steps):
            for event, chance in (UPSETS | {"command": 0.06, "release": 0.05}).items():
                if self.rng.random() < chance:
                    getattr(self, event)()
            self.step()

    def step(self, fault_rate=0.03):
        self._fault_rate = fault_rate
        for vm in self.machine.vms:
            self._serve(vm)
        self.rig.step()
        self._fault_rate = 0.0
        for change in self.rig.report.changes:
            if change.applied and change.new < change.old and self.rng.random() < 0.1:
                self.afflict(self.machine[change.vm], "dead probe")
        self.rig.host.requests.clear()
        self.checker.finish_step()
        line = json.loads(step_line(self.rig.report), parse_constant=self._no_number)
        self.checker.require("8", all((vm["cpu_use"] or 0) <= 9 for vm in line["vms"]), line)
        self.checker.require("8", line["reward"] is None or not line["error"], line)
        for alert in self.rig.report.snapshot.alerts:
            if alert.kind == "agent":
                self.agent_failures.append((line["step"], alert.message))
        for (name, fault), (vm, healthy, steps_left) in list(self._ailments.items()):
            self._ailments[name, fault] = (vm, healthy, steps_left - 1)
            if steps_left <= 1:
                vars(vm).update(self._ailments.pop((name, fault))[1])

    def afflict(self, vm=None, fault=None):
        vm, fault = vm or self._guest(), fault or self.rng.choice(list(GUEST_FAULTS))
        healthy = {key: getattr(Vm(""), key) for key in GUEST_FAULTS[fault]}
        self._ailments[vm.name, fault] = (vm, healthy, self.rng.choice([1, 1, 3, 8, 20]))
        vars(vm).update(GUEST_FAULTS[fault])
        self.faults[fault] += 1

    def change_load(self):
        vm = self._guest()
        vm.used_mib, self._loads[vm.name] = self.rng.randint(150, 1400), self.rng.uniform(0.1, 4)

    def reboot(self):
        vm = self._guest()
        vm.reboot()
        vm.resize("vcpus", 2)
        vm.resize("memory_mib", min(2048, vm.memory_mib + self._unclaimed_mib()))
        self.checker.note_person(vm.name, "memory_mib", 0, settled=False)
        self.checker.note_person(vm.name, "vcpus", 0, settled=False)
        self.faults["reboot"] += 1

    def come_or_go(self):
        vms = self.machine.vms
        if self._away and self._unclaimed_mib() >= 600:
            vm = self._new_vm(self._away.pop())
            vm.id = f"{vm.id}-{self.checker.now_s}"
            vm.resize("memory_mib", min(vm.memory_mib, self._unclaimed_mib()))
            vms.append(vm)
            self.faults["VM came"] += 1
        elif sum(vm.name != "Domain-0" for vm in vms) > 1:
            vms.remove(vm := self._guest())
            self._away.append(vm.name)
            self.faults["VM went"] += 1

    def reset_counters(self):
        vm = self._guest()
        vm.cpu_seconds, vm.swap_in_mib = self.rng.choice([0.0, 1e9]), 0.0
        self.faults["counter reset"] += 1

    def jump_clock(self):
        self._skew_s += self.rng.choice([-1, 1]) * self.rng.uniform(1e4, 1e7)
        self.faults["clock jump"] += 1

    def change_outside(self):
        vm, resource = self._guest(), self.rng.choice(RESOURCES)
        old = getattr(vm, resource)
        most = {"memory_mib": old + self._unclaimed_mib(), "vcpus": 6, "weight": 1000}[resource]
        known = self.checker.known.get(vm.name)
        settled = known and known.running_s > self._last_set_s.get((vm.name, resource), -2e9)
        if known and not settled:  # it looks like a guest that did not comply
            known.troubled.add(resource)
        settled = settled and known.shown[resource] == old
        settled = settled and abs(vm.target_mib - vm.memory_mib) <= 68 and not vm.lies
        vm.resize(resource, self.rng.randint(min(600, most // 3 + 1), most))
        self.checker.note_person(vm.name, resource, old, settled)
        self.faults["outside change"] += 1

    def command(self):
        rng, checker, vm = self.rng, self.checker, self.rng.choice(self.machine.vms)
        resource, pin_s = rng.choice(list(Resource)), rng.choice([None, 200, 900])
        value, confirmed = round(getattr(vm, resource) * rng.uniform(0.3, 1.7)), rng.random() < 0.4
        command = rng.choice(
            [commands.SetSize(vm.name, resource, value, pin_s, confirmed)] * 4
            + [commands.PinVm(vm.name, resource, pin_s), commands.Undo(None, confirmed)]
            + [commands.AnswerAdvice(True), commands.Restore(confirmed)]
            + [commands.SetMode(rng.choice(list(Mode)))]
        )
        if isinstance(command, commands.Restore) and checker.mode == "auto":
            checker.mode = "advise"
        checker.admin = "confirmed" if confirmed else "manual"
        if isinstance(command, commands.AnswerAdvice | commands.Restore):
            checker.admin = "confirmed" if isinstance(command, commands.Restore) else "checked"
        reply = self.rig.send(command)
        checker.admin = None
        checker.owed.clear()
        if isinstance(command, commands.SetMode):
            checker.mode = command.mode
        if isinstance(command, commands.SetSize | commands.PinVm) and reply.ok:
            known = checker.known[vm.name]
            # vconf counts a pin's time from its latest sample.
            known.pins[resource] = checker.shown_s + (pin_s or float("inf"))
            known.person_changed.pop(resource, None)
        self.faults["admin's command"] += 1

    def release(self):
        name = self._guest().name
        if self.rig.send(commands.UnpinVm(name)).ok:
            self.checker.known[name].pins.clear()
        self.rig.send(commands.SetMode(Mode.AUTO))
        self.checker.mode = "auto"

    def crash(self):
        self._skew_s = 0.0  # a jump while vconf is down cannot be told from the time that passed
        self.checker.note_restart()
        self.rig.start()
        self.faults["crash"] += 1

    def _answer(self, request):
        rng, checker = self.rng, self.checker
        fails = rng.random() < self._fault_rate
        self.faults[f"bad reply to {request['op']}"] += fails
        if request["op"] == "observe":
            if fails and rng.random() < 0.7:
                return rng.choice(BAD_REPLIES)
            reply = self.machine.answer(request)
            reply["time"] += self._skew_s
            reply["watts"] = 150 + 20 * sum(vm.cpu_use for vm in self.machine.vms)
            if rng.random() < self._fault_rate:
                reply["watts"] = (NAN, -1, 1e-9, 999_999)[self.faults.total() % 4]
                reply["free_memory_mib"] = reply["memory_mib"] // 2
                self.faults["lie about free memory"] += 1
            if not fails:
                checker.note_shown(reply)
        elif request["op"] == "wait":
            checker.now_s += INTERVAL_S
            reply = self.machine.answer(request)
        else:
            checker.judge(request)
            lost = fails and rng.random() < 0.5
            reply = {"ok": False} if lost else self.machine.answer(request)
            vm = next(vm for vm in self.machine.vms if vm.id == request["id"])
            self._last_set_s[vm.name, asked_for(request)[0]] = checker.now_s
            checker.note_outcome(request, reply["ok"] and not fails, reply["ok"] and not vm.ignores)
        if fails:
            raise HostError("it hung until its deadline")
        return reply

    def _new_vm(self, name):
        rng = self.rng
        stock = {"obstacles": Obstacles(vcpu_return="a stock guest")}
        vm = Vm(
            name,
            rng.choice([1024, 2048, 4096]),
            boot_id=rng.choice(["first", None]),
            offset_mib=rng.choice([0, 0, 0, -1, 68]),
            traits=stock if rng.random() < 0.25 else {},
        )
        if rng.random() < 0.25:
            vm.silence()
        return vm

    def _serve(self, vm):
        demand = self._loads.get(vm.name, 0.5)
        vm.cpu_use = min(demand, vm.vcpus)
        vm.swap_mib_per_s = max(vm.used_mib - vm.memory_mib, 0) / 20
        if vm.throughput is not None:
            vm.throughput = 100 * vm.cpu_use
            vm.response_ms = 30 / max(1 - demand / vm.vcpus, 0.02) + 50 * vm.swap_mib_per_s

    def _guest(self):
        return self.rng.choice([vm for vm in self.machine.vms if vm.name != "Domain-0"])

    def _unclaimed_mib(self):
        claims = (max(vm.target_mib - vm.memory_mib, 0) for vm in self.machine.vms)
        return max(self.machine.free_mib - sum(claims), 0)

    def _latest_entry(self):
        (text,) = self._db.execute("SELECT change FROM journal ORDER BY id DESC").fetchone()
        return json.loads(text)

    def _no_number(self, constant):
        self.checker.require("8", False, f"{constant} in the JSON")


def run_seed(seed, steps, folder, agent):
    run = FaultRun(seed, folder, agent)
    try:
        run.run(steps)
    except BaseException as error:
        error.add_note(f"replay: python -m tests.benchmarks.faults --seed {seed} --agent {agent}")
        raise
    finally:
        run.close()
    return run
