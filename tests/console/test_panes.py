import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from textual.geometry import Region

from engine.changes import Actor, Pin
from engine.reward import Basis, Score
from engine.samples import Resource
from engine.snapshot import Alert
from engine.store.figures import HostFigure, VmFigure
from tests.console.piloting import live_console
from tests.console.scenes import AWKWARD_NAMES, START_S, change, minutes, snapshot, vm
from vconf_tui.drawing.ascii import to_ascii
from vconf_tui.drawing.charts import Plot, draw_plot, levels, sparkline
from vconf_tui.drawing.inks import Ink
from vconf_tui.drawing.lines import fit, plain, shorten, wrap
from vconf_tui.pages import Page, lay_out
from vconf_tui.trends import MAX_POINTS, LiveTrends
from vconf_tui.view import OVERDUE_S, View


def viewing(*snapshots):
    view = View(replace(snapshots[0], time_s=0.0))
    for each in snapshots:
        view.advance(each)
    return view


def page_text(view, page=Page.MAIN, width=80, height=23):
    lines = []
    for draw, region in lay_out(page, view, Region(0, 0, width, height)):
        drawn = [plain(line) for line in draw(view, region.width, region.height)]
        assert [cell_len(line) for line in drawn] == [region.width] * region.height
        lines += drawn
    return "\n".join(lines)


def awkward():
    return snapshot(
        *(vm(name, notes=(name,)) for name in AWKWARD_NAMES),
        host_label=AWKWARD_NAMES[2],
        recent_changes=tuple(change(name, reason=name) for name in AWKWARD_NAMES),
        alerts=tuple(Alert("sla", name, name, START_S) for name in AWKWARD_NAMES),
    )


def test_the_first_screen_has_the_contracts_words():
    text = page_text(viewing(snapshot(simulated=True, reward=None, power=None))).lower()
    assert all(word in text for word in ("score", "reward", "penalty", "watts", "simulated"))


@pytest.mark.parametrize("count", [1, 50])
def test_the_main_screen_says_why_the_agent_leaves_a_vm_alone(count):
    notes = tuple(
        f"{what}: {'the guest sends no report, ' * 3}end{n}" for n, what in enumerate("abc")
    )
    text = page_text(viewing(snapshot(*(vm(f"vm{n}", notes=notes) for n in range(count)))))
    assert all(f"end{n}" in text for n in range(3))


def test_estimated_unknown_pending_and_pinned_values_are_marked_without_colour():
    guessed = vm("guessed", score=Score(Basis.ESTIMATED, 0.75), used_memory_mib=None)
    moving = vm("moving", pending={Resource.MEMORY: 2048}, pins={Resource.VCPUS: Pin(Actor.ADMIN)})
    text = page_text(viewing(snapshot(guessed, moving, vm("slow", response_ms=300.0))))
    assert all(
        mark in text for mark in ("~0.75", " -/1024", "1024→2048", "1.2/2*", "!slow", "1 late")
    )


@pytest.mark.parametrize("page", [Page.MAIN, Page.VM, Page.POWER])
def test_stale_figures_say_so(page):
    assert "STALE  xl timed out" in page_text(viewing(snapshot(error="xl timed out")), page)
    view = viewing(snapshot(next_step_in_s=0.0))
    assert "STALE" not in page_text(view, page)
    view.received_at_s -= OVERDUE_S + 1
    assert "STALE" in page_text(view, page)


@pytest.mark.anyio
async def test_awkward_names_reach_the_screen_as_text():
    async with live_console(awkward(), size=(200, 50)) as seat:
        await seat.expect("web[/old]", "=1+1", r"a\x1b[31m\x1b]0;x\x07b", "数据库服务器", "xx-end")
        for key in ("j", "m", "escape", "u", "escape", "p", "escape", "e", "l", "enter"):
            await seat.press(key)
            assert seat.text.replace("\n", "").isprintable()
        await seat.press("k", "k", "j", "j", "j")
        await seat.expect(AWKWARD_NAMES[-1])


@pytest.mark.anyio
@pytest.mark.parametrize("setting", ["option", "TERM"])
async def test_the_ascii_form_has_no_other_character(setting, monkeypatch):
    monkeypatch.setenv("TERM", "linux" if setting == "TERM" else "xterm")
    async with live_console(ascii=setting == "option", size=(100, 40)) as seat:
        for each in minutes(3, start_s=START_S + 60):
            seat.controller.publish(each)
        for key in ("j", "m", "escape", "enter", "e", "question_mark", "colon"):
            await seat.press(key)
            assert seat.text.isascii()
            assert "??" not in seat.text


@given(st.integers(40, 220), st.integers(9, 60), st.sampled_from(Page), st.integers(0, 4))
def test_panes_tile_any_terminal_exactly(width, height, page, row):
    view = viewing(awkward(), replace(awkward(), time_s=START_S + 2))
    view.move_to(row)
    assert page_text(view, page, width, height).replace("\n", "").isprintable()
    placed = lay_out(page, view, Region(0, 0, width, height))
    assert sum(region.area for _, region in placed) == width * height


@given(st.floats(), st.sampled_from(Page))
def test_no_figure_breaks_a_pane(figure, page):
    odd = vm(
        "odd", response_ms=figure, throughput=figure, score=Score(Basis.MEASURED, figure, figure)
    )
    assert "nan" not in page_text(viewing(*minutes(2, odd, reward=figure)), page, 140, 40)


@pytest.mark.parametrize("page", Page)
def test_a_host_with_no_vms_draws(page):
    assert page_text(viewing(replace(snapshot(), vms=(), power=None, cpu_use=None)), page)


@given(st.lists(st.text(max_size=30), max_size=4), st.integers(0, 50))
def test_any_text_is_fitted_and_wrapped_as_printable_cells(texts, width):
    line = [(text, Ink.PLAIN) for text in texts]
    fitted = fit(line, width)
    assert sum(cell_len(text) for text, _ in fitted) == width
    assert plain(fitted).isprintable()
    assert to_ascii(plain(fitted)).isascii()
    kept = "".join(plain(fit(part, 999)) for part in wrap(line, width + 4, 2))
    assert kept.replace(" ", "") == plain(fit(line, 9999)).replace(" ", "")


def test_long_names_keep_both_ends():
    assert shorten("customer-database-replica-02", 16) == "customer-d…ca-02"


def test_charts_leave_gaps_for_the_unknown_and_mark_changes():
    assert plain(sparkline(levels([0.0, math.nan, 10.0]), 4, Ink.GOOD)) == "·▁ ▇"
    plot = Plot([100.0] * 20 + [400.0] * 20, limit=250.0, marks=[n == 20 for n in range(40)])
    lines = draw_plot(plot, 26, 6)
    assert plain(lines[-1]) == "     ╰" + "─" * 10 + "▲" + "─" * 9
    assert lines[0][-1][1] is Ink.BAD
    assert any("250┤╌" in plain(line) for line in lines)


def test_trends_are_bounded_and_forget_departed_vms():
    trends = LiveTrends()
    for n in range(MAX_POINTS + 50):
        trends.add(snapshot(vm("web"), vm(f"short-lived-{n}"), time_s=n))
    assert list(trends.host(HostFigure.TIME, 10**6)) == list(range(50, MAX_POINTS + 50))
    assert len(trends.vm("web", VmFigure.MEMORY, 10**6)) == MAX_POINTS
    assert trends.vm("short-lived-0", VmFigure.MEMORY, 10) == ()
