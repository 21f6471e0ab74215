"""What a probe delivers, and the throughput and response time that follow from it."""

from abc import ABC, abstractmethod
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Self

from engine.errors import VconfError

Bucket = tuple[float, float]  # from and to, in ms; the same twice for an exact time


class ProbeError(VconfError):
    """A probe has no figures now. The message holds no secret."""


@dataclass(slots=True)
class Timings:
    """A number of requests, and how long they took."""

    count: float = 0.0
    total_ms: float = 0.0  # NaN if the application does not time them
    buckets: defaultdict[Bucket, float] = field(default_factory=lambda: defaultdict(float))

    def add(self, other: Self, share: float = 1.0) -> None:
        self.count += share * other.count
        self.total_ms += share * other.total_ms
        for bucket, count in other.buckets.items():
            self.buckets[bucket] += share * count

    def response_ms(self, percentile: float | None) -> float:
        mean_ms = self.total_ms / self.count
        if percentile is None:
            return mean_ms
        rank = sum(self.buckets.values()) * percentile / 100
        for (from_ms, to_ms), count in sorted(self.buckets.items()):
            if count > 0 and rank <= count + 1e-9:
                if to_ms == float("inf"):  # past the last bound, the mean is all that is known
                    return max(from_ms, mean_ms)
                return from_ms + (to_ms - from_ms) * rank / count
            rank -= count
        return mean_ms


@dataclass(slots=True)
class Requests:
    served: Timings = field(default_factory=Timings)
    failed: Timings = field(default_factory=Timings)

    def add(self, other: Self, share: float = 1.0) -> None:
        self.served.add(other.served, share)
        self.failed.add(other.failed, share)

    def response_ms(self, percentile: float | None) -> float | None:
        """Failures count only where they make it worse.

        Beside one reply in 100 ms, a refusal in 0 ms gives 100, and a time-out at 900 gives 500.
        """
        if self.served.count <= 0:
            return None
        response_ms = self.served.response_ms(percentile)
        if self.failed.count > 0:
            every = Timings()
            every.add(self.served)
            every.add(self.failed)
            response_ms = max(response_ms, every.response_ms(percentile))
        return response_ms if response_ms >= 0 else None


@dataclass(frozen=True, slots=True)
class GuestMemory:
    available_mib: float
    swap_in_mib: float | None = None  # cumulative


@dataclass(frozen=True, slots=True)
class Reading:
    requests: Requests | None = None  # since the previous reading; None if that cannot be told
    memory: GuestMemory | None = None


class Source(ABC):
    counts_requests = True
    listens_s = 0.0  # how long `read` takes on purpose

    @abstractmethod
    async def read(self) -> Reading:
        """Raises `VconfError` when there is nothing to read."""

    @abstractmethod
    async def aclose(self) -> None: ...


def is_failure(http_status: str) -> bool:
    """Server errors, and what overload looks like: timed out, throttled, abandoned."""
    return http_status.startswith("5") or http_status in ("408", "429", "499")
