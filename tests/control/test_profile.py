import contextlib

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from engine.errors import InputError
from engine.profile import Profile, VmSettings, load_profile, user_profile_path
from engine.settings import parse_duration_s, parse_memory_mib
from engine.shipped import shipped_folder

CLEAN = 'interval = "90s"\nmode = "auto"\n[vm.web]\nsla_ms = 250\nmin_memory_mib = 1536\n'
one_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "host.toml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_profile(str(path))

    return load


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ("interval", "\ufeffinterval"),
        ("\n", "\r\n"),
        ("\n", "  # why\n\n"),
        ('"90s"', "90"),
        ('"90s"', '"1m 30s"'),
        ('"90s"', '"1.5 MIN"'),
        ('"auto"', '" Auto"'),
        ("[vm.", "[VM."),
        ("sla_ms", "SLA-ms"),
        ("250", '"250"'),
        ("250", '"250ms"'),
        ("250", '"0.25 s"'),
        ("1536", '"1.5G"'),
        ("1536", '"1536 MiB"'),
        ("1536", "1536.0"),
    ],
)
def test_a_profile_as_people_type_it_means_the_same(load, clean, typed):
    assert load(CLEAN.replace(clean, typed)) == load(CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("intervall = 5", "unknown key 'intervall'; did you mean 'interval'?"),
        ("[vm.web]\nmanged = false", "vm.web: unknown key 'manged'; did you mean 'managed'?"),
        ("[vms.web]", "did you mean 'vm'?"),
        ("[host]\nreserve_mib = 5", "did you mean 'reserve_memory_mib'?"),
        ('[host]\nkind = "xen"\nmode = "watch"', "'mode' belongs at the top of the file"),
        ("[vm.web.example.org]", "a name with dots needs quotes"),
        ("[vm.web.prob]", "did you mean 'probe'?"),
        ('interval = "soon"', 'interval: expected a duration such as "60s"'),
        ('interval = "1ms"', 'interval: expected a duration from "10ms" to "1d"'),
        ("interval = 1e308", "interval: expected"),
        ("interval = nan", "interval: expected"),
        ("interval = true", "not true or false"),
        ("interval = 1\nInterval = 2", "given twice"),
        ('mode = "on"', "mode: expected 'watch', 'advise' or 'auto'"),
        ("[vm.web]\nsla_ms = 0", "vm.web.sla_ms: expected greater than"),
        ('[vm.web]\nmin_memory_mib = "1.024"', "expected a size such as"),
        ("[vm.web]\nmin_memory_mib = 900\nmax_memory_mib = 800", "is above max_memory_mib"),
        ('models = "~no-such-user/x"', "models: no home folder"),
        ('on_alert = "mail root"', "on_alert: expected a list such as"),
        ('on_alert = ["a\\u0000"]', "NUL"),
        ("interval = 60s", "line 1"),
        ("interval =\u00a05", "no-break spaces"),
        ("mode = \u201cauto\u201d", "curly quotes"),
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
        ("#" * (2**20 + 1), "at most 1 MiB"),
        ("a = " + "[" * 100_000, "not valid TOML"),
        ("a" + ".a" * 100_000 + " = 1", "not valid TOML"),
        ("interval = " + "9" * 100_000, "not valid TOML"),
        ("".join(f"[vm.v{index}]\n" for index in range(2001)), "at most 2000"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_wrong_profile_names_the_file_and_the_cause(load, content, message):
    with pytest.raises(InputError) as caught:
        load(content)
    assert message in str(caught.value) and "host.toml: " in str(caught.value)
    assert len(str(caught.value)) < 500


@pytest.mark.parametrize("table", ["on_alert = ", "[host]\ncommand = ", "[vm]\nweb = ", "host = "])
def test_an_error_repeats_no_password(load, table):
    with pytest.raises(InputError) as caught:
        load(f'{table}"psql postgres://me:hunter2@db"')
    assert "hunter2" not in str(caught.value)


def test_sizes_take_a_unit_in_the_other_tables_too(load):
    profile = load('[history]\nmax_size_mib = "2G"\n[paper]\nmemory_step_mib = "512M"')
    assert (profile.history.max_size_mib, profile.paper.memory_step_mib) == (2048, 512)


def test_profiles_are_found_by_path_then_by_name_then_in_the_users_folder(tmp_path):
    assert load_profile(None) == Profile()
    user_profile_path().parent.mkdir(parents=True)
    user_profile_path().write_text("interval = 7")
    assert load_profile(None).interval_s == 7
    for path in shipped_folder("profiles").glob("*.toml"):
        assert load_profile(path.stem).path == path.resolve()
    with pytest.raises(InputError, match="did you mean 'demo'"):
        load_profile("demmo")
    with pytest.raises(InputError, match="Is a directory"):
        load_profile(str(tmp_path))


@given(st.integers(0, 999), st.integers(0, 999), st.integers(0, 999), st.sampled_from(["", " "]))
def test_a_duration_is_the_sum_of_its_parts(hours, minutes, seconds, gap):
    text = gap.join([str(hours), "h", str(minutes), "min", str(seconds), "S"])
    assert parse_duration_s(text) == 3600 * hours + 60 * minutes + seconds


@pytest.mark.parametrize(
    "text", ["", "s", "-5s", "1,5m", "1m30", "5 weeks", "1e3", "1:30", "1..5s"]
)
def test_an_ambiguous_duration_is_refused(text):
    with pytest.raises(ValueError, match="expected a duration"):
        parse_duration_s(text)


@given(st.text("0123456789.,- smhdgibMG\u0663e", max_size=12))
def test_any_text_is_a_quantity_or_a_value_error(text):
    for parse in (parse_duration_s, parse_memory_mib):
        with contextlib.suppress(ValueError):
            assert 0 <= parse(text) < 1e16


VALUES = ["0", "-1", "1e400", "nan", "true", '""', '"5m"', "[]", '["a"]', "[[1]]", "{}", "{a=1}"]
VALUES += ["2027-01-01", "12:00:00", '"~"', '"\\u0000"', "9" * 400]
KEYS = [field.alias or name for name, field in Profile.model_fields.items()]
KEYS += [f"vm.web.{name}" for name in VmSettings.model_fields]
KEYS += [f"host.{name}" for name in ("kind", "command", "ssh", "uri", "timeout", "ssh_config")]


@pytest.mark.parametrize("key", KEYS)
def test_any_value_of_any_key_is_taken_or_refused_by_name(load, key):
    for value in VALUES:
        try:
            load(f"{key} = {value}")
        except InputError as error:
            assert key.split(".")[0] in str(error)


@one_folder
@given(st.integers(0, len(CLEAN)), st.integers(0, 5), st.binary(max_size=6))
def test_a_mangled_profile_is_read_or_refused_with_its_name(load, start, length, noise):
    try:
        assert (
            load(CLEAN.encode()[:start] + noise + CLEAN.encode()[start + length :]).interval_s > 0
        )
    except InputError as error:
        assert "host.toml" in str(error)
