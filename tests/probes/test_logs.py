import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.probes import log_file
from engine.probes.log_file import LogFile
from engine.probes.log_format import line_format
from engine.probes.log_lines import LineAssembler, LogTally
from engine.probes.reading import ProbeError
from tests.probes.support import problem_of

pytestmark = pytest.mark.anyio

START = '10.0.0.1 - - [03/Feb/2026:10:00:00 +0100] "GET /a HTTP/1.1"'


def line(seconds, status=200):
    return f'{START} {status} 2 "-" "curl/8" {seconds:.3f}\n'


def tally(server="nginx", template=None):
    return LogTally(line_format(server, template), keep_buckets=True)


def requests_in(text, server="nginx", template=None):
    counter = tally(server, template)
    counter.count(text.encode())
    return counter.take()


def append(path, text):
    with path.open("a") as file:
        file.write(text)


@pytest.fixture
async def followed(tmp_path):
    path = tmp_path / "access.log"
    path.write_text(line(9) * 3)
    source = LogFile(path, tally())
    assert (await source.read()).requests.served.count == 0
    yield path, source
    await source.aclose()


@pytest.mark.parametrize(
    ("server", "template", "text"),
    [
        ("nginx", None, f"{START} 200 2 0.250"),
        ("nginx", None, f'{START} 200 2 "-" "a \\"b\\" 9.000" "10.0.0.2, 10.0.0.3" 0.250 0.1\r'),
        ("nginx", None, f'{START} 304 - "-" "x" rt=0.250 urt="0.100"'),
        ("nginx", "$time_local $upstream_response_time $request_time $status",
         "03/Feb/2026:10:00:00 +0100 0.001, 0.002 : 0.003 0.250 200"),
        ("nginx", '$remote_user [$time_local] "$request" $status ${request_time}s',
         'Ann Lee [03/Feb/2026:10:00:00 +0100] "GET / HTTP/2.0" 200 0.250s'),
        ("nginx", '{"ua":"$http_user_agent","status":"$status","t":$request_time}',
         '{"ua":"\\",\\"status\\":\\"500\\",\\"t\\":9","status":"200","t":0.250}'),
        ("apache", '%h %l %u %t \\"%r\\" %>s %b %D', f"{START} 200 - 250000"),
        ("apache", '%v:%p %h %l %u %t "%r" %>s %O "%{User-Agent}i" %T %{ms}T',
         f'shop:80 {START} 200 31 "Mozilla/5.0 (X11)" 0 250'),
        ("apache", "%{%d %b %Y}t\\t%s\\t%{us}T", "03 Feb 2026\t200\t250000"),
    ],
)  # fmt: skip
def test_formats(server, template, text):
    requests = requests_in(text + "\n", server, template)
    assert (requests.served.count, requests.response_ms(None)) == (1, pytest.approx(250))


def test_captured_logs(shared):
    folder = shared / "samples" / "probes"
    nginx = requests_in((folder / "nginx_timed.log.1").read_text())
    assert (nginx.served.count, nginx.served.total_ms, nginx.failed.count) == (6, 210, 1)
    template = '%h %l %u %t "%r" %>s %b %D %T %{ms}T'
    apache = requests_in((folder / "apache_timed.log").read_text(), "apache", template)
    assert apache.response_ms(None) == pytest.approx(0.7195)
    with pytest.raises(ProbeError, match="no response time"):
        requests_in((folder / "nginx_combined.log").read_text())


def test_percentiles_are_times_that_requests_took():
    requests = requests_in("".join(line(ms / 1000) for ms in range(1, 101)))
    assert [requests.response_ms(each) for each in (None, 50, 95, 99.9)] == [50.5, 50, 95, 100]


@pytest.mark.parametrize("status", [500, 502, 503, 499, 429, 408])
def test_failures_are_not_served_and_never_make_it_look_faster(status):
    quick_failures = requests_in(line(0.2) + line(0, status) * 99)
    assert quick_failures.served.count == 1
    assert quick_failures.response_ms(None) == quick_failures.response_ms(95) == 200
    assert requests_in(line(0.1) + line(0.9, status)).response_ms(None) == 500


def test_a_websocket_session_is_not_a_slow_request():
    assert requests_in(line(0.1) + line(3600, 101)).response_ms(None) == 100


def test_a_wrong_format_never_passes_for_an_idle_server():
    counter = tally()
    counter.count(f'{START} 200 2 "-" "curl/8"\n'.encode())
    for _ in range(2):
        with pytest.raises(ProbeError):
            counter.take()
    counter.count(line(0.1).encode() + b"\n\n\r\n")
    assert counter.take().served.count == 1
    counter.count(b"one stray line\n")
    assert counter.take().served.count == 0


@given(st.lists(st.binary(max_size=80)), st.integers(1, 200))
def test_junk_and_the_size_of_reads_change_nothing(junk, size):
    text = b"".join(each.replace(b"\n", b"") + b"\n" + line(0.1).encode() for each in junk)
    counter, assembler = tally(), LineAssembler()
    for start in range(0, len(text), size):
        counter.count(assembler.whole_lines(text[start : start + size]))
    assert counter.take().served.count == len(junk)


async def test_a_half_written_line_waits_for_its_end(followed):
    path, source = followed
    append(path, line(12.345)[:-3])
    assert (await source.read()).requests.served.count == 0
    append(path, line(12.345)[-3:])
    assert (await source.read()).requests.served.total_ms == 12345


async def test_a_huge_line_costs_only_itself(followed):
    path, source = followed
    append(path, '"' * 5_000_000 + "\n" + line(0.1) * 2)
    assert (await source.read()).requests.served.count == 2


async def test_a_truncated_log_is_noticed_even_if_it_has_regrown(followed):
    path, source = followed
    path.write_text(line(0.1) * 50)
    assert (await source.read()).requests is None
    append(path, line(0.2))
    assert (await source.read()).requests.served.total_ms == 200


async def test_a_backlog_past_the_limit_is_skipped(followed):
    path, source = followed
    os.truncate(path, log_file.MAX_BACKLOG_BYTES * 40)
    assert (await source.read()).requests is None


async def test_a_log_that_has_gone_becomes_a_problem(followed, monkeypatch):
    path, source = followed
    path.unlink()
    assert await problem_of(source) is None
    monkeypatch.setattr(log_file, "RENAMED_QUIET_S", -1)
    assert "No such file" in await problem_of(source)


async def test_a_pipe_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "not a plain file" in await problem_of(LogFile(tmp_path / "pipe", tally()))
