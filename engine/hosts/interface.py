"""What the control loop needs from a host."""

from abc import ABC, abstractmethod
from contextlib import AbstractAsyncContextManager

from engine.samples import HostSample, Resource, VmSample


class Host(ABC):
    """Every method has a deadline, and raises `HostError` when the host fails it."""

    identity: str  # stable across restarts; keys the stored state
    label: str  # for the screen, such as "Xen 4.17 on alpha"
    simulated = False
    speed: float | None = None  # virtual seconds in a real one, while somebody watches

    @abstractmethod
    async def observe(self) -> HostSample:
        """Read the host. Never writes to it."""

    @abstractmethod
    async def set(self, vm: VmSample, resource: Resource, value: int) -> None:
        """Request a size. Only a later sample tells whether the guest complied."""

    @abstractmethod
    def lock(self, socket_path: str) -> AbstractAsyncContextManager[None]:
        """Be the host's one controller, or raise `HostLockedError` with the holder's socket."""

    async def advance(self, seconds: float) -> None:
        """Move the clock of a host whose samples say `virtual_clock`."""
        raise NotImplementedError
