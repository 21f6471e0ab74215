"""kill -9 at a random moment, again and again on one state folder."""

import json
import logging
import os
import random
import shutil
import signal
import time
from collections import Counter

import anyio

from engine.commands import PinVm, SetMode, SetSize, UnpinVm
from engine.modes import Mode
from engine.profile import load_profile
from engine.remote.serving import open_served
from engine.session import RunOptions
from engine.store.state import StateStore
from tests.control.machine import Machine, Vm, asked_for
from tests.control.plugin import requests_in, write_host
from tests.control.rig import WEIGHT, journal_in

LONGEST_LIFE_S = 0.25


async def _control(folder, rng, tell):
    """Steps and overrides in turn. An override is told when sent, and when acknowledged."""
    options = RunOptions(state_dir=folder / "state", agent="slack-rule")
    async with open_served(load_profile(str(folder / "host.toml")), options) as served:
        tell("started")
        while True:
            await served.run(1)
            name, mode = rng.choice(["web", "db"]), rng.choice([Mode.AUTO, Mode.AUTO, Mode.ADVISE])
            command, key, state = rng.choice(
                [
                    (SetSize(name, WEIGHT, rng.randint(1, 9999), confirmed=True), name, True),
                    (PinVm(name, WEIGHT), name, True),
                    (UnpinVm(name), name, False),
                    (SetMode(mode), "mode", mode),
                ]
            )
            tell("sent", key, state)
            reply = await served.send(command)
            assert reply.ok, reply.message
            tell("acknowledged", key, state)


def _live_and_die(folder, rng):
    """What the process told before it was killed. It is forked, to spare the imports."""
    reader, writer = os.pipe()
    seed = rng.random()
    if (pid := os.fork()) == 0:

        def tell(*words):
            os.write(writer, json.dumps(words).encode() + b"\n")

        try:
            logging.disable()
            tell("forked")
            anyio.run(_control, folder, random.Random(seed), tell)
        except BaseException as error:
            tell("failed", repr(error))
        finally:
            os._exit(1)
    os.close(writer)
    with os.fdopen(reader) as told:
        lines = [told.readline()]
        if rng.random() < 0.8:  # the rest die while they start
            lines += [told.readline(), told.readline()]
        time.sleep(rng.uniform(0, LONGEST_LIFE_S))
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        return [json.loads(line) for line in (*lines, *told) if line]


def kill_repeatedly(folder, kills, seed):
    """Asserts after each kill that nothing is lost. Returns counts of what was at stake."""
    rng, counts = random.Random(seed), Counter()
    write_host(folder, Machine([Vm("web", cpu_use=2, response_ms=400), Vm("db")]))
    (folder / "requests.jsonl").touch()
    possible = {"web": {False}, "db": {False}, "mode": {""}}
    for _ in range(kills):
        for event, *details in _live_and_die(folder, rng):
            assert event != "failed", details
            counts[event] += 1
            if event == "sent":
                possible[details[0]].add(details[1])
            elif event == "acknowledged":
                possible[details[0]] = {details[1]}
        _await_plug_in(folder)
        assert not list(folder.glob("state/*/*damaged*"))
        for path in folder.glob("state/*/state.db"):
            counts["changes"] = _check(folder, path, possible)
    return counts


def _await_plug_in(folder):
    """An orphaned plug-in ends when it finds its stdin closed."""
    deadline_s = time.monotonic() + 60
    while any(_works_in(folder, entry) for entry in os.scandir("/proc") if entry.name.isdigit()):
        assert time.monotonic() < deadline_s
        time.sleep(0.01)


def _works_in(folder, process):
    try:
        return folder.samefile(f"{process.path}/cwd")
    except OSError:
        return False


def _check(folder, path, possible):
    # A copy is read, so that the next start is the one that has to recover the database.
    copy = folder / "copy"
    shutil.rmtree(copy, ignore_errors=True)
    path = shutil.copytree(path.parent, copy, ignore=shutil.ignore_patterns("*.sock")) / path.name
    store = StateStore(path)
    store.close()
    assert not (store.damage or store.problem)
    stored = {"mode": store.items.get("mode", b"").decode()}
    for name in ("web", "db"):
        stored[name] = name in store.records and WEIGHT in store.records[name].pins
    assert all(stored[key] in possible[key] for key in possible), (stored, possible)
    entries = journal_in(path)
    assert all(entry["actor"] != "outside" for entry in entries)
    journalled = iter((f"id-{each['vm']}", each["resource"], each["new"]) for each in entries)
    heard = [(request["id"], *asked_for(request)) for request in requests_in(folder, "set")]
    assert all(request in journalled for request in heard)
    return len(heard)
