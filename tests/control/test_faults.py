"""The short form of tests/benchmarks/faults.py, and the same events in Hypothesis's hands."""

import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from engine.guard import Guard
from tests.control.checker import BrokenRuleError
from tests.control.faults import UPSETS, FaultRun, run_seed


def test_a_reckless_agent_breaks_no_rule(tmp_path):
    runs = [run_seed(seed, 200, tmp_path, "reckless") for seed in range(8)]
    exercised = sum((run.checker.exercised for run in runs), Counter())
    assert {rule.split()[0] for rule in exercised} >= set("123456789")
    assert any(run.agent_failures for run in runs)


def test_the_default_agent_breaks_no_rule_and_never_fails(tmp_path):
    runs = [run_seed(seed, 150, tmp_path, "vconf") for seed in range(2)]
    assert all(run.checker.exercised["9"] and not run.agent_failures for run in runs)


def test_a_seed_replays_its_run(tmp_path):
    first, second = (run_seed(3, 60, tmp_path, "reckless") for _ in range(2))
    assert first.checker.exercised == second.checker.exercised
    assert repr(first.machine) == repr(second.machine)


def test_the_checker_notices_a_missing_guard(tmp_path, monkeypatch):
    monkeypatch.setattr(Guard, "refusal", lambda *arguments: None)
    with pytest.raises(BrokenRuleError):
        run_seed(0, 100, tmp_path, "reckless")


class AgentAndAdmin(RuleBasedStateMachine):
    """The checker raises at the write that breaks a rule."""

    @initialize(seed=st.integers(0, 1000))
    def start(self, seed):
        self.folder = tempfile.TemporaryDirectory()
        self.run = FaultRun(seed, Path(self.folder.name))

    def teardown(self):
        if hasattr(self, "run"):
            self.run.close()
            self.folder.cleanup()

    @rule(times=st.integers(1, 6), fault_rate=st.sampled_from([0.0, 0.3]))
    def agent_steps(self, times, fault_rate):
        for _ in range(times):
            self.run.step(fault_rate)

    @rule(seed=st.integers(0, 10**6))
    def admin_commands(self, seed):
        self.run.rng.seed(seed)
        self.run.command()

    @rule()
    def admin_releases_a_vm(self):
        self.run.release()

    @rule(event=st.sampled_from(list(UPSETS)), seed=st.integers(0, 10**6))
    def something_happens(self, event, seed):
        self.run.rng.seed(seed)
        getattr(self.run, event)()


TestAgentAndAdmin = AgentAndAdmin.TestCase
TestAgentAndAdmin.settings = settings(max_examples=30, stateful_step_count=30)
