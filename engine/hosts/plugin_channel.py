"""Pairs each request to a plug-in with its own reply, though the protocol has no request ids."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import anyio
from pydantic_core import from_json

from engine.errors import HostError
from engine.hosts.plugin_process import MAX_REPLY_BYTES, PluginProcess, ProcessLostError

Reply = dict[str, Any]

_AFTER_GARBAGE_S = 0.25  # a stray print comes just ahead of the reply; a garbled reply is all


class PluginChannel:
    """Starts the plug-in at the first request, and again only once it is dead or hung."""

    def __init__(self, command: Sequence[str], folder: Path, timeout_s: float) -> None:
        self._command = command
        self._folder = folder
        self._timeout_s = timeout_s
        self._turn = anyio.Lock()
        self._process: PluginProcess | None = None
        self._unanswered_op: str | None = None  # timed out or cancelled: its reply is still due
        self._garbled_op: str | None = None  # answered with garbage: a true reply may yet follow

    async def ask(self, request: Mapping[str, Any]) -> Reply:
        op = request["op"]
        async with self._turn:
            process = await self._ready_process()
            try:
                with anyio.fail_after(self._timeout_s):
                    process.discard_output()
                    self._unanswered_op = op
                    await process.send(json.dumps(request).encode())
                    reply = await self._reply(process, op)
            except TimeoutError:
                raise HostError(
                    f"the plug-in did not answer {op} within {self._timeout_s:g} s"
                ) from None
            except ProcessLostError:
                await self.close()
                raise
        if isinstance(reply, str):
            raise HostError(f"the plug-in's reply to {op} {reply}")
        return reply

    async def close(self) -> None:
        process, self._process = self._process, None
        self._unanswered_op = self._garbled_op = None
        if process is not None:
            await process.stop()

    async def _ready_process(self) -> PluginProcess:
        if self._process is not None and not await self._catches_up(self._process):
            await self.close()
        if self._process is None:
            self._process = await PluginProcess.start(self._command, self._folder)
        return self._process

    async def _catches_up(self, process: PluginProcess) -> bool:
        """Wait out a reply that is still due, and drop it."""
        if process.alive and self._unanswered_op is not None:
            try:
                with anyio.fail_after(self._timeout_s):
                    await self._reply(process, self._unanswered_op)
            except (TimeoutError, ProcessLostError):
                return False
        return process.alive

    async def _reply(self, process: PluginProcess, op: str) -> Reply | str:
        """The reply, or what is wrong with the line that came in its place."""
        outcome: Reply | str = ""
        with anyio.CancelScope() as patience:
            while isinstance(outcome, str):
                line = await process.receive()
                if line is not None and not line.strip():
                    continue
                parsed = _parse(line)
                if isinstance(parsed, dict) and _answers(op, parsed):
                    outcome = parsed
                elif isinstance(parsed, dict) and self._follows_garbage(parsed):
                    self._garbled_op = None
                elif not outcome:
                    outcome = parsed if isinstance(parsed, str) else _lacks(op)
                    patience.deadline = anyio.current_time() + _AFTER_GARBAGE_S
        self._unanswered_op = None
        self._garbled_op = op if isinstance(outcome, str) else None
        return outcome

    def _follows_garbage(self, reply: Reply) -> bool:
        return self._garbled_op is not None and _answers(self._garbled_op, reply)


def _parse(line: bytes | None) -> Reply | str:
    if line is None:
        return f"is longer than {MAX_REPLY_BYTES // 2**20} MiB"
    try:
        parsed = from_json(line)  # refuses nesting deeper than 200
    except ValueError as error:
        return f"is not JSON ({error}): {line[:60].decode(errors='replace')}"
    return parsed if isinstance(parsed, dict) else "is not a JSON object"


def _answers(op: str, reply: Reply) -> bool:
    if op == "observe":
        return "vms" in reply or reply.get("ok") is False
    return isinstance(reply.get("ok"), bool)


def _lacks(op: str) -> str:
    return 'has no "vms"' if op == "observe" else 'has no "ok": true or false'
