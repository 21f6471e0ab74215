import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine import tables
from engine.errors import InputError
from engine.tables import read_table


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "table.csv"

    def read(text, required=("cpu_util", "watts")):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(path, required)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "cpu_util,watts\n1.5,1200\n2.125,95\n",
        "\ufeffCPU Util;WATTS\r\n1,5;1200\r\n2,125;95\r\n",
        "sep=;\nPower of rack 3, March;\n;\n\ncpu-util;Watts;;\n1,5;1.200;;\n;;;\n2,125;95",
        'cpu_util,watts\n"1,5","1 200"\n"2,125",95\n',
        'cpu_util, watts\n1.5, "1,200"\n# moved the plug\n2.125, 95\n\n',
        "cpu_util\twatts\r1.5\t1.2E+3\r2.125\t+95\r",
        ",cpu_util,watts\n0,1.5,1200\n,cpu_util,watts\n1,2.125,95\n",
        "cpu_util,watts\n1.5,1200\n2.125,95\nTotal,1295\n",
    ],
)
def test_every_form_gives_the_same_numbers(read, text):
    table = read(text)
    assert list(table.cells) == ["cpu_util", "watts"]
    assert table.numbers("cpu_util").tolist() == [1.5, 2.125]
    assert table.numbers("watts").tolist() == [1200, 95]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("Title\ncpu_util,power\n1,2\n", "no column 'watts'; the header in row 2 has cpu_util"),
        ("Title\n\ncpu_util,watts\n1,2\n1,n/a\n", "row 5, column 'watts': 'n/a' is not a number"),
        ("cpu_util,watts\n1,nan\n", "row 2, column 'watts'"),
        ("cpu_util,watts\n1,1e999\n", "too large"),
        ("cpu_util;watts\n1;1.234\n", "row 2, column 'watts': '1.234' may hold decimals"),
        ("cpu_util;watts\n1;1.5\n1;1,5\n", "row 3, column 'watts': '1,5' has another decimal"),
        ("cpu_util,watts\n1,5,200,5\n", "row 2 has 4 cells"),
        ("cpu_util,watts,Watts\n1,2,3\n", "'watts' twice"),
        ('cpu_util,watts,note\n1,2,"open\n3,4,x\n5,6,y\n', "quote"),
        ("cpu_util,watts\n".encode("utf-16"), "UTF-8"),
        ("cpu_util,watts" + ",x" * 300, "at most 200 columns"),
    ],
)
def test_bad_files_name_the_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text).numbers("watts")


def test_blank_is_not_zero(read):
    assert all(map(math.isnan, read("cpu_util,watts\n1,\n2\n").numbers("watts")))


def test_an_oversized_file_is_refused(read, monkeypatch):
    monkeypatch.setattr(tables, "MAX_TABLE_BYTES", 20)
    with pytest.raises(InputError, match="at most"):
        read("cpu_util,watts\n1,2\n3,4\n")


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1), st.booleans())
def test_numbers_survive_either_convention(read, values, continental):
    text = "cpu_util,watts\n" + "".join(f"0.5,{value!r}\n" for value in values)
    text = text.replace(",", ";").replace(".", ",") if continental else text
    assert read(text).numbers("watts").tolist() == values


@given(st.text('0123456789.,;"e-\n\r \0'))
def test_any_text_gives_numbers_or_a_message(read, body):
    try:
        table = read("cpu_util,watts\n" + body)
        assert len(table.numbers("watts")) == len(table)
    except InputError as error:
        assert "table.csv" in str(error)
