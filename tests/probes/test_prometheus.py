import logging
import math
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry, Gauge, Histogram, Summary, start_http_server

from engine.probes.collector import open_probes
from engine.probes.endpoint import Endpoint
from engine.probes.exposition import MetricReader
from engine.probes.prometheus import PrometheusRequests
from engine.probes.reading import ProbeError
from engine.samples import Counter
from tests.probes.support import free_port, problem_of, profile_with, web_when

pytestmark = pytest.mark.anyio

METRIC = "http_request_duration_seconds"


@contextmanager
def application(port):
    registry = CollectorRegistry()
    histogram = Histogram(METRIC, "Time", ["code", "path"], registry=registry)
    server, _ = start_http_server(port, "127.0.0.1", registry)
    try:
        yield histogram, registry
    finally:
        server.shutdown()
        server.server_close()


@contextmanager
def serving(body, status=200):
    """Answers every request alike, and yields its port and the headers it was sent."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.headers)
            self.send_response_only(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            with suppress(OSError):
                self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server.server_port, seen
        finally:
            server.shutdown()


@pytest.fixture
async def source_at(tmp_path):
    sources = []

    def make(port, more="", metric=METRIC):
        url = f"http://127.0.0.1:{port}/metrics"
        table = f'kind = "prometheus"\nurl = "{url}"\nmetric = "{metric}"\n{more}'
        settings = profile_with(tmp_path, table).vm["web"].probe
        sources.append(PrometheusRequests(Endpoint(url, settings.token_file, None), settings))
        return sources[-1]

    yield make
    for source in sources:
        await source.aclose()


def observe(histogram, seconds, times, code="200", path='/a "b" }\\'):
    for _ in range(times):
        histogram.labels(code, path).observe(seconds)


async def test_a_real_client_through_its_first_request_and_a_restart(source_at):
    port = free_port()
    source = source_at(port, "percentile = 95")
    with application(port) as (histogram, _):
        await source.read()
        assert (await source.read()).requests.served.count == 0
        observe(histogram, 0.02, 90)
        observe(histogram, 0.4, 10, path="/slow")
        observe(histogram, 0.0, 500, code="503")
        requests = (await source.read()).requests
        assert (requests.served.count, requests.failed.count) == (100, 500)
        assert requests.response_ms(None) == pytest.approx(58)
        assert requests.response_ms(95) == pytest.approx(375)  # halfway from 250 to 500
    assert "cannot connect" in await problem_of(source)
    with application(port) as (histogram, _):
        observe(histogram, 0.02, 1)
        observe(histogram, 0.02, 900, path="/new")  # the sum grows, though one series fell
        assert (await source.read()).requests is None
        observe(histogram, 30, 3)
        assert (await source.read()).requests.response_ms(95) == pytest.approx(30_000)


async def test_labels_summaries_and_mistakes(source_at):
    port = free_port()
    with application(port) as (histogram, registry):
        summary = Summary("query_milliseconds", "Time", registry=registry)
        observe(histogram, 9, 1, path="/shop")
        shop = source_at(port, 'labels = {path = "/shop"}')
        queries = source_at(port, metric="query_milliseconds")
        await shop.read(), await queries.read()
        observe(histogram, 0.1, 2, path="/shop")
        observe(histogram, 0.001, 50, path="/health")
        summary.observe(7)
        assert (await shop.read()).requests.response_ms(None) == pytest.approx(100)
        assert (await queries.read()).requests.response_ms(None) == 7
        assert METRIC in await problem_of(source_at(port, metric="http_request_seconds"))
        assert "given labels" in await problem_of(source_at(port, 'labels = {path = "/shpo"}'))
        no_buckets = source_at(port, "percentile = 95", "query_milliseconds")
        assert "no buckets" in await problem_of(no_buckets)


async def test_guest_memory_comes_from_node_exporter_until_it_stops(tmp_path):
    port = free_port()
    profile = profile_with(tmp_path, f'memory_url = "http://127.0.0.1:{port}/"\nevery = "50ms"')
    async with open_probes(profile) as probes:
        with application(port) as (_, registry):
            Gauge("node_vmstat_pswpin", "Pages", registry=registry).set(512)
            Gauge("node_memory_MemAvailable_bytes", "Bytes", registry=registry).set(300 * 2**20)
            web = await web_when(probes, lambda web: web.available_memory_mib)
        assert (web.available_memory_mib, web.counters) == (300, {Counter.SWAP_IN: 2})
        assert web.memory_report_age_s > 0
        assert web.throughput is None
        await web_when(probes, lambda web: web.available_memory_mib is None and probes.problems())


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ("<html>", 200, "no histogram or summary"),
        ("", 302, "HTTP 302"),
        (f"{METRIC}_count 1\n{METRIC}_sum NaN\n", 200, "not a number"),
        (f"{METRIC}_count 1\n", 200, "lacks"),
        (f"{METRIC}_count one\n", 200, "not in the Prometheus format"),
        (f"{METRIC}_count 1\n" * 20_001, 200, "over 20,000 series"),
        ("#" * 40_000_000, 200, "over 32 MiB"),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_a_bad_page_is_a_problem(source_at, body, status, cause):
    with serving(body.encode(), status) as (port, seen):
        assert cause in await problem_of(source_at(port))
    assert len(seen) == 1


async def test_secrets_reach_the_server_and_nothing_else(tmp_path, source_at, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    (tmp_path / "token").write_text("hunter2\n")
    with serving(b"", 401) as (port, seen):
        assert "401" in await problem_of(source_at(port, 'token_file = "token"'))
        url = f"http://ann:hunter2@127.0.0.1:{port}/hunter2?key=hunter2"
        profile = profile_with(tmp_path, f'memory_url = "{url}"')
        async with open_probes(profile) as probes:
            await probes.settle(60)
    assert [each["Authorization"] for each in seen[:2]] == [
        "Bearer hunter2",
        "Basic YW5uOmh1bnRlcjI=",
    ]
    assert "401" in probes.problems()["web"]
    assert "hunter2" not in f"{probes.problems()} {caplog.text} {profile!r}"


def test_a_captured_page(shared):
    page = (shared / "samples" / "probes" / "prometheus_histogram.txt").read_text()
    values = MetricReader(f"{METRIC}_bucket").values(page)
    assert {value for series, value in values.items() if series.bound == 0.005} >= {1204}


@given(st.text('m{}",=\\ \n\tle1.-#', max_size=40))
def test_any_text_gives_figures_or_a_problem(text):
    with suppress(ProbeError):
        assert all(math.isfinite(each) for each in MetricReader("m").values(f"m{text}").values())
