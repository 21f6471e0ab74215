"""All that the panes draw from: the newest snapshot, its past, and the admin's choices."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from textual.binding import Binding

from engine.modes import Mode
from engine.samples import Role
from engine.snapshot import Snapshot, VmView
from engine.store.figures import vm_watts
from vconf_tui.replay_position import ReplayPosition
from vconf_tui.trends import LiveTrends, Trends

OVERDUE_S = 45.0  # past the step's due time: longer than a host's default deadline

# The greatest comes first, and an unknown value last.
SORT_KEYS: dict[str, Callable[[Snapshot, VmView], float | None]] = {
    "name": lambda _, vm: None,
    "memory": lambda _, vm: vm.memory_mib,
    "cpu": lambda _, vm: vm.cpu_use,
    "weight": lambda _, vm: vm.weight,
    "response": lambda _, vm: vm.response_ms and vm.response_ms / (vm.sla_ms or 1e9),
    "score": lambda _, vm: vm.score.value and -vm.score.value,
    "penalty": lambda _, vm: vm.score.penalty,
    "watts": vm_watts,
}


@dataclass
class View:
    snapshot: Snapshot
    attached: bool = False  # the controller is another process
    read_only: bool = False
    replay: ReplayPosition | None = None
    samples: LiveTrends = field(default_factory=LiveTrends)
    stored: Trends | None = None  # shown in place of the samples
    keys: list[Binding] = field(default_factory=list)  # those that work now
    sort: str = "name"
    sort_reversed: bool = False
    filter: str = ""
    rows: list[VmView] = field(default_factory=list)  # filtered and sorted
    cursor: int = 0
    first_row: int = 0
    scroll: int = 0  # of a page of text
    received_at_s: float = field(default_factory=time.monotonic)

    @property
    def trends(self) -> Trends:
        return self.stored or self.samples

    @property
    def selected(self) -> VmView | None:
        return self.rows[self.cursor] if self.rows else None

    @property
    def can_write(self) -> bool:
        return not self.read_only and self.snapshot.mode is not Mode.WATCH

    @property
    def next_step_in_s(self) -> float:
        return self.snapshot.next_step_in_s - (time.monotonic() - self.received_at_s)

    @property
    def stale_reason(self) -> str | None:
        if not self.replay and self.next_step_in_s < -OVERDUE_S:
            return self.snapshot.error or "the controller has gone quiet"
        return self.snapshot.error

    def advance(self, snapshot: Snapshot) -> None:
        """Take the next snapshot of a live run."""
        if snapshot.error is None and snapshot.time_s != self.snapshot.time_s:
            self.samples.add(snapshot)
        self.show(snapshot)

    def show(self, snapshot: Snapshot) -> None:
        self.snapshot, self.received_at_s = snapshot, time.monotonic()
        self.arrange()

    def arrange(self) -> None:
        """Filter and sort the rows. The cursor stays on its VM."""
        chosen = self.selected and self.selected.name
        wanted = self.filter.casefold()
        rows = [vm for vm in self.snapshot.vms if wanted in vm.name.casefold()]
        by_name = self.sort == "name"
        rows.sort(key=lambda vm: vm.name.casefold(), reverse=by_name and self.sort_reversed)
        rows.sort(key=self._rank)
        self.rows = rows
        self.move_to(next((i for i, vm in enumerate(rows) if vm.name == chosen), self.cursor))

    def move_to(self, row: int) -> None:
        self.cursor = max(min(row, len(self.rows) - 1), 0)

    def _rank(self, vm: VmView) -> tuple[bool, float]:
        value = SORT_KEYS[self.sort](self.snapshot, vm)
        if value is None:
            return True, vm.role is not Role.GUEST
        return False, value if self.sort_reversed else -value
