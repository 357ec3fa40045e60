import pytest
import tomlkit

from sds.core.errors import SdsError
from sds.server.organizer.batch import request_for
from sds.server.organizer.launcher import rank_command
from sds.server.settings import Settings, load_settings


def load(tmp_path, content):
    (tmp_path / "config.toml").write_bytes(content)
    return load_settings(tmp_path / "config.toml")


def test_a_file_as_windows_saves_it(tmp_path):
    assert load(tmp_path, b'\xef\xbb\xbfbudget = "500 GB"\r\nranks = 4\r\n') == Settings(
        budget=500 * 10**9, ranks=4
    )


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'budgte = "1G"', ["budgte", "budget"]),
        (b'budget = "lots"', ["budget", "500 GB"]),
        (b"budget = 500G", ["line 1", '"500G"']),
        (b'model = "fancy"', ["model", "multiplicative"]),
        (b"ranks = 0", ["ranks", "1"]),
        ('budget = "1G"'.encode("utf-16"), ["UTF-8"]),
    ],
)
def test_a_wrong_setting_names_the_file_the_key_and_what_is_allowed(tmp_path, content, words):
    with pytest.raises(SdsError) as raised:
        load(tmp_path, content)
    assert [word for word in ["config.toml", *words] if word not in str(raised.value)] == []


@pytest.mark.parametrize("key", ["budget", "keep_free", "tile_cache", "memory", "stripe_size"])
def test_a_size_needs_a_unit_unless_it_can_be_bytes(tmp_path, key):
    for value in ("500", '"500"', "1.5", '"0.5"', "2048"):
        with pytest.raises(SdsError, match=f"{key} = .*unit"):
            load(tmp_path, f"{key} = {value}".encode())
    for value in ("2_000_000", '"2000000"', "2e6", '"2 MB"'):
        assert getattr(load(tmp_path, f"{key} = {value}".encode()), key) == 2_000_000


def test_sizes_that_are_small_on_purpose(tmp_path):
    settings = load(tmp_path, b'budget = 0\ntile_cache = "0"\nkeep_free = "500B"\nstripe_size = 4096')
    assert settings == Settings(budget=0, tile_cache=0, keep_free=500, stripe_size=4096)


def test_capitals_and_quoted_counts(tmp_path):
    settings = load(tmp_path, b'scheduler = "SLURM"\nranks = "16"')
    assert (settings.scheduler, settings.ranks) == ("slurm", 16)


def test_the_largest_size(tmp_path):
    assert load(tmp_path, b"budget = 9223372036854775807").budget == (1 << 63) - 1


def test_a_refused_budget_drops_nothing(served):
    served.configure("budget = 500")
    assert "unit" in served.refusal("optimize")
    served.configure("")
    assert len(served.listed("replicas")) == 1


def test_settings_below_the_scheduler_options_count(tmp_path):
    table = b'[scheduler_options]\n--qos = "low"\ntime = 01:30:00\nnodes = 2\n'
    keys = b'budget = "1G"\naccount = "a"\nranks = 4\nroots = ["/data"]\n'
    settings = load(tmp_path, table + keys)
    assert settings == load(tmp_path, keys + table)
    assert settings.scheduler_options == {"qos": "low", "time": "01:30:00", "nodes": "2"}
    with pytest.raises(SdsError, match="budget is set twice"):
        load(tmp_path, b'budget = "2G"\n' + table + keys)
    with pytest.raises(SdsError, match=r"scheduler_options\.exclusive = True"):
        load(tmp_path, table + b"exclusive = true")
    both = load(tmp_path, b'account = "a"\n[scheduler_options]\naccount = "b"')
    assert (both.account, both.scheduler_options) == ("a", {"account": "b"})


@pytest.mark.parametrize(
    ("options", "ranks", "expected"),
    [
        ({"nodes": 2}, 8, (2, 4, {})),
        ({"nodes": 2}, 1, (1, 1, {})),
        ({"ntasks-per-node": 2, "qos": "low"}, 8, (4, 2, {"qos": "low"})),
        ({"nodes": "1-2"}, 8, (1, 8, {"nodes": "1-2"})),
    ],
)
def test_directives_that_place_ranks_agree_with_those_of_sds(tmp_path, options, ranks, expected):
    settings = load(tmp_path, tomlkit.dumps({"scheduler_options": options}).encode())
    request = request_for(settings, ranks, 600)
    assert (request.nodes, request.ranks_per_node, request.options) == expected


def test_a_tilde_in_a_path(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/a b")
    settings = load(tmp_path, b'roots = ["~/data"]\ntoken_file = "~/token"\nlauncher = "~/mpirun -v"')
    assert (settings.roots, settings.token_file) == (["/home/a b/data"], "/home/a b/token")
    assert rank_command(settings, 2) == ["/home/a b/mpirun", "-v", "-n", "2"]
