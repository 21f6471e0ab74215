from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.errors import HostError
from engine.hosts.xen import xenstore, xentop, xl
from engine.samples import Counter

DOM0 = "Domain-0      0  1024     1     r-----      64.3\n"
XENTOP_HEADER = "NAME STATE CPU(sec) CPU(%) MAXMEM(k) NETTX(k) NETRX(k) VBD_RD VBD_RSECT VBD_WSECT"
TOOL_LIKE_TEXT = st.lists(
    st.sampled_from(["Name", "ID", "1", "2.5", "-", "r-----", "-----r", "all", "/", "\n", ":", "٣"])
).map(" ".join)


def test_xl_list_samples(samples_of):
    for output, expected in samples_of("xl list"):
        keys = ("name", "domid", "mem_mib", "vcpus_online", "state", "cpu_time_s", "uuid")
        assert xl.parse_domains(output) == [xl.Domain(*map(row.get, keys)) for row in expected]


def test_xl_info_sample(samples_of):
    for output, expected in samples_of("xl info"):
        sizes = (expected[key] for key in ("nr_cpus", "total_memory_mib", "free_memory_mib"))
        version = expected["xen_version"].rpartition(".")[0]
        assert xl.parse_info(output) == xl.Info(*sizes, version, expected["xen_commandline"])


def test_xl_sched_samples(samples_of):
    for output, expected in samples_of("xl sched-credit"):
        assert xl.parse_shares(output) == {
            row["domid"]: xl.Share(row["pool"], row["weight"], row["cap"]) for row in expected
        }


def test_the_rtds_table_is_never_read_as_weights(samples_of):
    for output, _ in samples_of("xl sched-rtds"):
        with pytest.raises(HostError):
            xl.parse_shares(output)


def test_xl_vcpu_list_samples(samples_of):
    cpus = {"all": None, "0": {0}, "1": {1}, "0-1,4": {0, 1, 4}}
    for output, expected in samples_of("xl vcpu-list"):
        assert xl.parse_vcpus(output) == [
            xl.Vcpu(row["domid"], cpus[row["hard"]]) for row in expected
        ]


def test_xentop_samples(samples_of):
    for output, frames in samples_of("xentop"):
        columns = xentop.parse_header(output.split("\n")[0])
        rows = list(filter(None, (xentop.parse_row(line, columns) for line in output.split("\n"))))
        for row, expected in zip(rows, [each for frame in frames for each in frame], strict=True):
            assert row.name == expected["name"]
            assert row.cpus_busy == (expected["cpu_pct"] or 0) / 100
            assert row.totals.get(Counter.DISK_READS) == expected["vbd_rd"]
            assert row.totals.get(Counter.DISK_WRITES) == expected["vbd_wr"]
            network_kib = expected["net_tx_kib"] + expected["net_rx_kib"]
            assert row.totals[Counter.NETWORK_BYTES] == network_kib * 1024


def test_xenstore_sample(samples_of):
    for output, expected in samples_of("xenstore-ls"):
        keys = xenstore.DomainKeys(xenstore.parse_listing(output), xl.parse_domains(DOM0)[0])
        assert keys.target_mib == expected["target_kib"] // 1024


@given(st.from_regex(r"[!-~]([ -~]{0,60}[!-~])?", fullmatch=True), st.integers(1, 32000))
def test_any_name_comes_through_xl_list(name, domid):
    row = f"{name:40} {domid:5} 131072    64     -b----  16777216.0"
    domain = xl.parse_domains(DOM0 + row)[1]
    assert (domain.name or "(null)", domain.domid, domain.memory_mib) == (name, domid, 131072)


@given(st.text() | TOOL_LIKE_TEXT)
def test_garbage_is_read_or_refused_but_never_crashes(text):
    for parse in (xl.parse_domains, xl.parse_vcpus, xl.parse_shares, xl.parse_pools, xl.parse_info):
        with suppress(HostError):
            parse(text)
    row = xentop.parse_row(text, XENTOP_HEADER.split()[2:])
    assert row is None or row.cpus_busy >= 0
    assert all(path.startswith("/") for path in xenstore.parse_listing(text))


@pytest.mark.parametrize("output", ["", DOM0 + "web 1 10", DOM0 + "x" + " 1" * 500_000])
def test_an_empty_or_cut_list_is_an_error_not_a_host_without_guests(output):
    with pytest.raises(HostError, match="xl list"):
        xl.parse_domains(output)


def frames(top, clock, *rows):
    for now_s, row in rows:
        clock.append(now_s)
        top.take(XENTOP_HEADER)
        top.take(f"  db 2 --b--- 99 {row}")


def test_xentop_counters_rise_evenly_between_frames():
    clock = []
    top = xentop.Xentop(None, lambda: clock[-1])
    frames(top, clock, (0, "0.0 no limit 0 0 100 0 0"))
    assert not top.trace("db 2").has_cpu_time
    frames(top, clock, (1, "150.0 1 0 0 110 0 0"), (2, "50.0 1 1 1 130 2 2"))
    trace = top.trace("db 2")
    assert [trace.at(s)[Counter.CPU] for s in (2, 2.5, 3, 9)] == [1.5, 1.75, 2.0, 2.0]
    assert trace.at(2.5)[Counter.DISK_READS] == 120
    assert trace.at(3)[Counter.DISK_BYTES] == 2048
    clock.append(2 + xentop.STALE_S)
    assert top.trace("db 2") is None
