"""A host behind any program that answers JSON lines. docs/plugin.md has the protocol."""

import hashlib
import json
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import Any

from engine.errors import HostError
from engine.hosts.file_lock import common_lock_folder, file_lock
from engine.hosts.interface import Host
from engine.hosts.plugin_channel import PluginChannel, Reply
from engine.hosts.plugin_replies import check_reply, host_sample
from engine.profile import Profile
from engine.samples import HostSample, Resource, VmSample


class PluginHost(Host):
    def __init__(self, channel: PluginChannel, command: Sequence[str], folder: Path) -> None:
        self._channel = channel
        self._sent_ids: dict[str, str | int] = {}  # an id that came as a number goes back as one
        digest = hashlib.sha256(json.dumps([str(folder.resolve()), *command]).encode())
        self.identity = f"plugin-{digest.hexdigest()[:24]}"
        # Arguments may hold secrets, so neither the identity nor the label shows them.
        self.label = f"plug-in host in {folder.name or folder}"

    async def observe(self) -> HostSample:
        reply = check_reply(await self._ask(op="observe"))
        self._sent_ids = {str(vm.id): vm.id for vm in reply.vms}
        return host_sample(reply)

    async def set(self, vm: VmSample, resource: Resource, value: int) -> None:
        await self._ask(op="set", id=self._sent_ids.get(vm.id, vm.id), **{resource.value: value})

    async def advance(self, seconds: float) -> None:
        await self._ask(op="wait", seconds=int(seconds) if seconds % 1 == 0 else seconds)

    def lock(self, socket_path: str) -> AbstractAsyncContextManager[None]:
        return file_lock(common_lock_folder() / f"vconf-{self.identity}.lock", socket_path)

    async def _ask(self, **request: Any) -> Reply:
        reply = await self._channel.ask(request)
        if reply.get("ok") is False:
            cause = reply.get("error") or "it gave no reason"
            raise HostError(f"the plug-in refused {request['op']}: {cause!s:.300}")
        return reply


@asynccontextmanager
async def open_plugin_host(profile: Profile) -> AsyncIterator[PluginHost]:
    command = profile.host.command
    assert command is not None
    channel = PluginChannel(command, profile.folder, profile.host.timeout_s)
    try:
        yield PluginHost(channel, command, profile.folder)
    finally:
        await channel.close()
