"""The host at a glance: SLAs, what the agent is doing, capacity, reward and watts."""

from engine.modes import Mode
from engine.reward import Basis
from engine.snapshot import Snapshot
from engine.store.figures import HostFigure
from vconf_tui.drawing.charts import bar, levels, sparkline
from vconf_tui.drawing.inks import Ink
from vconf_tui.drawing.lines import (
    GAP,
    Line,
    Span,
    fit,
    framed,
    inked,
    joined,
    shorten,
    spread,
    width_of,
)
from vconf_tui.readings import Health, health
from vconf_tui.view import View
from vconf_tui.wording import ago, clock, counted, duration, figure

_MODE_INKS = {Mode.WATCH: Ink.ACCENT_BADGE, Mode.ADVISE: Ink.WARN_BADGE, Mode.AUTO: Ink.GOOD_BADGE}
_TEXT_WIDTH = 21  # a gauge's label and figure


def draw_header(view: View, width: int, height: int) -> list[Line]:
    snapshot, stale = view.snapshot, view.stale_reason
    if height == 1:
        trouble = _trouble(view, width)[: 3 if stale else 1]
        return [
            spread(
                [GAP, *joined([_title(snapshot), trouble], GAP), GAP], [*_state(view), GAP], width
            )
        ]
    left_width = (width - 6) // 2
    right_width = width - 6 - left_width
    chart_width = left_width - _TEXT_WIDTH
    gauges = [
        _cpu(snapshot, chart_width),
        _memory(snapshot, chart_width),
        _reward(view, chart_width),
    ]
    verdicts = [_slas(snapshot, right_width), _agent(snapshot), _watts(view, right_width)]
    body = [
        [*fit(gauge, left_width), ("  ", Ink.PLAIN), *verdict]
        for gauge, verdict in zip(gauges, verdicts, strict=True)
    ]
    if stale:
        body = [inked(line, Ink.FAINT) for line in body]
    return framed(
        _title(snapshot),
        body,
        width,
        height,
        corner=_state(view),
        foot=_trouble(view, width),
        ink=Ink.BAD if stale else Ink.FRAME,
    )


def _title(snapshot: Snapshot) -> Line:
    badge = [(" SIMULATED ", Ink.ACCENT_BADGE)] if snapshot.simulated else []
    return joined([[("vconf", Ink.KEY)], badge, [(snapshot.host_label, Ink.STRONG)]], GAP)


def _label(text: str) -> Span:
    return f"{text:<7}", Ink.FAINT


def _state(view: View) -> Line:
    snapshot = view.snapshot
    parts = [[(f" {snapshot.mode.upper()} ", _MODE_INKS[snapshot.mode])]]
    if view.replay:
        when = clock(snapshot.time_s, snapshot.virtual_clock, date=True)
        parts = [[(" REPLAY ", Ink.WARN_BADGE)], [(when, Ink.STRONG)]]
    elif not view.stale_reason:
        parts.append([("next step ", Ink.FAINT), (duration(view.next_step_in_s), Ink.PLAIN)])
    if view.attached:
        parts.insert(0, [("read-only" if view.read_only else "attached", Ink.FAINT)])
    return joined(parts, GAP)


def _trouble(view: View, width: int) -> Line:
    alerts = view.snapshot.alerts
    if view.stale_reason:
        badge, text = " STALE ", view.stale_reason
    elif alerts:
        badge = f" {counted(len(alerts), 'alert')} "
        text = max(alerts, key=lambda alert: alert.since_s).message
    else:
        return []
    return [(badge, Ink.BAD_BADGE), GAP, (shorten(text, width - len(badge) - 7), Ink.BAD)]


def _gauge(label: str, text: Span, chart: Line) -> Line:
    return [_label(label), *fit([text], _TEXT_WIDTH - 7), *chart]


def _cpu(snapshot: Snapshot, width: int) -> Line:
    text = f"{figure(snapshot.cpu_use, 1)}/{snapshot.cpus} CPUs"
    share = (snapshot.cpu_use or 0) / max(snapshot.cpus, 1)
    return _gauge("CPU", (text, Ink.PLAIN), bar(share, width))


def _memory(snapshot: Snapshot, width: int) -> Line:
    held_mib = snapshot.memory_mib - snapshot.free_memory_mib
    text = f"{figure(held_mib / 1024, 1)}/{figure(snapshot.memory_mib / 1024, 1)} GiB"
    share = held_mib / max(snapshot.memory_mib, 1)
    return _gauge("Memory", (text, Ink.PLAIN), bar(share, width, Ink.ACCENT))


def _reward(view: View, width: int) -> Line:
    reward = view.snapshot.reward
    text = figure(reward, 2), Ink.BAD if reward is not None and reward < 0 else Ink.STRONG
    if reward is not None and any(vm.score.basis is Basis.ESTIMATED for vm in view.snapshot.vms):
        text = f"~{text[0]}", Ink.BAD if reward < 0 else Ink.ESTIMATE
    past = view.trends.host(HostFigure.REWARD, max(width, 0))
    trend = sparkline(levels(past, top=1.0), width, Ink.GOOD, [each < 0 for each in past])
    return _gauge("Reward", text, trend)


def _slas(snapshot: Snapshot, width: int) -> Line:
    promised = [vm for vm in snapshot.vms if vm.sla_ms is not None or health(vm) is Health.LATE]
    if not promised:
        return [_label("SLA"), ("none set", Ink.FAINT)]
    names = {level: [vm.name for vm in promised if health(vm) is level] for level in Health}
    words = [
        (Health.LATE, "late", Ink.BAD),
        (Health.AT_RISK, "at risk", Ink.WARN),
        (Health.FINE, "met", Ink.GOOD),
        (Health.UNKNOWN, "unmeasured", Ink.FAINT),
    ]
    counts = [[(f"{len(names[level])} {word}", ink)] for level, word, ink in words if names[level]]
    if late := names[Health.LATE]:
        listed = f" ({', '.join(late)})"
        if width_of(joined(counts, (", ", Ink.FAINT))) + len(listed) <= width - 7:
            counts[0].append((listed, Ink.BAD))
    return [_label("SLA"), *joined(counts, (", ", Ink.FAINT))]


def _agent(snapshot: Snapshot) -> Line:
    pending = sum(len(vm.pending) for vm in snapshot.vms)
    made = next((change for change in reversed(snapshot.recent_changes) if change.applied), None)
    if snapshot.paused:
        doing = " PAUSED ", Ink.WARN_BADGE
    elif snapshot.mode is Mode.WATCH:
        doing = "only watching", Ink.PLAIN
    elif snapshot.advice:
        doing = f"advises {counted(len(snapshot.advice), 'change')}", Ink.WARN
    elif pending:
        doing = f"{counted(pending, 'change')} pending", Ink.WARN
    elif made is None:
        doing = "holding", Ink.PLAIN
    else:
        doing = f"last change {ago(snapshot.time_s - made.time_s)}", Ink.PLAIN
    return [_label("Agent"), doing, (f" ({snapshot.agent})", Ink.FAINT)]


def _watts(view: View, width: int) -> Line:
    power = view.snapshot.power
    if power is None:
        return [_label("Watts"), (figure(None), Ink.FAINT)]
    if power.measured_watts is not None:
        text = [(figure(power.measured_watts), Ink.STRONG), (" metered ", Ink.FAINT)]
    else:
        basis = " estimated " if power.calibrated else " uncalibrated "
        text = [(f"~{figure(power.watts)}", Ink.ESTIMATE), (basis, Ink.FAINT)]
    room = max(width - 7 - width_of(text), 0)
    past = levels(view.trends.host(HostFigure.WATTS, room), low=power.idle_watts)
    return [_label("Watts"), *text, *sparkline(past, room, Ink.POWER)]
