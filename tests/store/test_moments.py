from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.store.moments import parse_moment

NOW_S = datetime(2027, 1, 15, 8, 30).timestamp()


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("2h", datetime(2027, 1, 15, 6, 30)),
        ("90 minutes ago", datetime(2027, 1, 15, 7, 0)),
        ("3:15", datetime(2027, 1, 15, 3, 15)),
        ("22:00", datetime(2027, 1, 14, 22, 0)),
        ("Yesterday", datetime(2027, 1, 14)),
        ("2027-01-02 03:04", datetime(2027, 1, 2, 3, 4)),
        ("2027-01-02T03:04:00Z", datetime(2027, 1, 2, 3, 4, tzinfo=UTC)),
    ],
)
def test_times_as_admins_type_them(text, moment):
    assert parse_moment(text, NOW_S, False) == moment.timestamp()


@pytest.mark.parametrize("text", ["8", "01/02/2027", "25:00", "+2:30", ""])
def test_a_doubtful_time_is_refused(text):
    with pytest.raises(ValueError, match="expected 8h"):
        parse_moment(text, NOW_S, False)


def test_a_virtual_clock_counts_from_its_start():
    assert parse_moment("+26:30", 1e6, True) == 26.5 * 3600


@given(st.text("0123456789:+-hdTZ ", max_size=20), st.booleans())
def test_any_text_is_a_time_or_a_sentence(text, virtual):
    try:
        assert abs(parse_moment(text, NOW_S, virtual)) < 1e18
    except ValueError as error:
        assert "expected 8h" in str(error)
