"""Removes each safety rule in turn from a copy of the tree, and checks that a test then fails."""

import ast
import os
import shutil
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
TESTS = ["rules_sizes", "rules_hands_off", "rules_distress", "rules_requests", "field_reports"]
TESTS += ["controller"]

# Every limit that guard.py yields is found by itself. These are the rules that live elsewhere.
EDITS = [
    ("actuator", "if self.mode is Mode.WATCH:", "if False:"),
    ("actuator", "(self.paused or self.mode is not Mode.AUTO)", "self.paused"),
    ("actuator", "(self.paused or self.mode is not Mode.AUTO)", "self.mode is not Mode.AUTO"),
    ("actuator", "refusal.confirmable and order.confirmed", "refusal.confirmable"),
    ("actuator", "refusal.confirmable and order.confirmed", "order.confirmed"),
    ("actuator", "if shrunk or self", "if self"),
    ("actuator", "if self._watcher.error:", "if False:"),
    ("actuator", "watcher.store.journal(change, record)", "0"),
    ("actuator", "record.pins[resource] = order.pin", "pass"),
    ("limits", "self.freezes or ", ""),
    ("guard", " - sum(map(self._ledger.promised_mib, host.vms))", ""),
    ("guard", " - self._profile.reserve_mib(self._host.memory_mib)", ""),
    ("guard", "self._host.memory_mib) - held_mib", "self._host.memory_mib)"),
    ("guard", "min(host.free_memory_mib, host.memory_mib - held_mib)", "host.free_memory_mib"),
    ("watcher", "not possible and vm.state is not VmState.STOPPING", "False"),
    ("watcher", " settled_mib, set(", " set("),
    ("lifecycle", "max(record.held_memory_mib, request.value)", "record.held_memory_mib"),
    ("watcher", ", set(record.requests)", ""),
    ("lifecycle", "vm.role is Role.SERVICE else", "vm.role is not Role.GUEST else"),
    ("guard", "undisturbed and Counter", "Counter"),
    ("ledger", "record.pins[resource] = Pin(Actor.OUTSIDE)", "pass"),
    ("ledger", "if out_of_time and not request.overdue:", "if False:"),
    ("ledger", "if request.failed and size == request.old:", "if False:"),
    ("ledger", "if target_mib and target_mib <", "if False and target_mib <"),
    ("ledger", "max(cut.first, cut.old))", "1)"),
    ("records", "floor = last.floor and max(last.floor, floor)", "pass"),
    ("ledger", "record.found_is_final = not self.booting(record, now_s)", "pass"),
    ("records", "2 * last.length_s", "last.length_s"),
    ("rescue", 'return "went silent after"', "pass"),
    ("rescue", 'return "swaps since"', "pass"),
    ("rescue", '"has been late since"', "None"),
    ("rescue", " and not _may_miss_its_cache(guest, promise)", ""),
    ("rescue", "cut.promise = None", "pass"),
    ("rescue", "standing.priority < served", "False"),
    ("rescue", "standing.priority < served", "standing.priority <= served"),
    ("rescue", "and found_mib > undone_mib", "and False"),
    ("rescue", "rescues += _withdrawal(watcher, guard, guest)", "pass"),
    ("rescue", " + _donations(watcher, guard, guests, rescues)", ""),
    ("scoring", "vm.saturated or vm.swapping or fell_silent", "fell_silent"),
    ("observation", "and not rebooted(old, vm)", ""),
    ("observation", "if any(rate < -ROUNDING_PER_S for rate in rates.values()):", "if False:"),
    ("timeline", "return jumped", "return False"),
]


def mutants():
    """(module, what was removed, the source without it)"""
    source = (ROOT / "engine/guard.py").read_text()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Yield):
            text = ast.get_source_segment(source, node)
            yield "guard", text, source.replace(text, "yield from ()")
    for module, old, new in EDITS:
        source = (ROOT / f"engine/{module}.py").read_text()
        assert old in source, f"{module}.py no longer holds {old!r}"
        yield module, f"{old} -> {new}", source.replace(old, new)


def status_of_tests(tree):
    """In a forked process, which has the libraries loaded already but none of vconf."""
    if (pid := os.fork()) == 0:
        import pytest

        os.chdir(tree)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        for name in [name for name in sys.modules if name.split(".")[0] == "tests"]:
            del sys.modules[name]
        sys.path[0] = str(tree)
        os._exit(
            pytest.main(["-x", "--tb=no", *(f"tests/control/test_{each}.py" for each in TESTS)])
        )
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def main():
    for library in ("pytest", "hypothesis", "numpy", "pydantic", "anyio"):
        __import__(library)
    survivors, every_mutant = [], list(mutants())
    with tempfile.TemporaryDirectory() as folder:
        tree = Path(folder)
        for part in ("engine", "models", "profiles", "tests/control"):
            shutil.copytree(ROOT / part, tree / part, ignore=shutil.ignore_patterns("__pycache__"))
        for part in ("pyproject.toml", "tests/conftest.py"):
            shutil.copy(ROOT / part, tree / part)
        assert status_of_tests(tree) == 0, "the tests fail with every rule in place"
        for module, removed, source in every_mutant:
            path = tree / f"engine/{module}.py"
            whole = path.read_text()
            path.write_text(source)
            noticed = status_of_tests(tree) == 1  # a failed test, not a file that fails to load
            path.write_text(whole)
            for stale in tree.glob(f"engine/__pycache__/{module}.*"):
                stale.unlink()
            survivors += [removed] * (not noticed)
            print("noticed" if noticed else "MISSED ", f"{module}: {removed}", flush=True)
    print(f"{len(every_mutant) - len(survivors)} of {len(every_mutant)} removals made a test fail")
    sys.exit(bool(survivors))


if __name__ == "__main__":
    main()
