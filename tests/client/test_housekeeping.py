"""drop, clear, ignore, config, hints for many files, and completion."""

import os

import pytest

from support.archives import write_days
from support.data import read_series, write_maps
from support.site import SDS


def sources(site):
    return [replica["sources"][0].removeprefix(f"{site.folder}/") for replica in site.listed("replicas")]


def test_drop_by_path(site):
    names = ["a.h5", "b.h5", "gone.h5", "2024/c.h5", "last.h5"]
    (site.folder / "2024").mkdir()
    site.replicate(*[(write_maps(site.folder / name), "data", {}) for name in names])
    ambiguous = site.listed("replicas")[0]["id"][:5]
    (site.folder / ambiguous).mkdir()
    (site.folder / "gone.h5").unlink()
    for words in ([], [""], ["a.h5", "typo.h5"], ["a.h5", "--all"], [ambiguous]):
        site.refusal("drop", *words)
    assert sorted(sources(site)) == sorted(names)
    assert site.sds("drop", "[ab].h5", "a.h5", "gone.h5", "./2024").stdout.count("Dropped") == 4
    assert sources(site) == ["last.h5"]
    site.sds("drop", "--all")
    assert "no replicas" in site.sds("drop", "--all").stdout
    assert (site.folder / "a.h5").exists()


def test_an_ignored_file_gets_no_replica_and_keeps_what_it_has(site):
    (site.folder / "run").mkdir()
    path = write_maps(site.folder / "run/maps.h5")
    site.run(read_series(path))
    site.sds("optimize")
    assert "1 replica built" in site.sds("ignore", "run").stdout
    site.sds("optimize")
    assert site.run(read_series(path)).redirected == 3
    site.sds("drop", path)
    assert "told SDS to ignore" in site.sds("optimize").stdout and not sources(site)
    assert site.listed("ignore") == [str(path.parent)]
    assert "with its folder" in site.refusal("ignore", "--undo", path)
    assert "there is no" in site.refusal("ignore", "typo")
    site.sds("ignore", "--undo", "run/")
    site.sds("optimize")
    assert sources(site) == ["run/maps.h5"]


def test_clear_keeps_only_what_the_user_has_set(served, maps):
    served.configure('budget = "1G"')
    served.sds("ignore", ".")
    served.run(read_series(maps))
    (served.home.archives / "0-0.files1").touch()
    assert "Removed 1 replica" in served.sds("clear").stdout
    status = served.listed("status")
    assert (status["reads"], status["datasets"], status["replicas"]) == (0, 0, 0)
    assert status["model"] and status["budget_bytes"] == 1 << 30 and served.listed("ignore")
    home = served.home
    assert not [path for folder in (home.replicas, home.routes, home.archives) for path in folder.iterdir()]
    assert served.run(read_series(maps)).fallbacks == {"no_replica": 3}


@pytest.mark.parametrize(
    ("words", "key", "value"),
    [
        (["budget", "5G"], "budget", 5 << 30),
        (["budget", "500", "GB"], "budget", 500 * 10**9),
        (["budget=5G"], "budget", 5 << 30),
        (["budget", "=", '"5G"'], "budget", 5 << 30),
        (["build-unattended", "False"], "build_unattended", False),
        (["ranks", "3"], "ranks", 3),
        (["launcher", "srun", "--mpi=pmi2"], "launcher", "srun --mpi=pmi2"),
        (["roots", "/a b", "/c"], "roots", ["/a b", "/c"]),
        (["scheduler_options.time", "01:30:00"], "scheduler_options", {"qos": "low", "time": "01:30:00"}),
        (["--unset", "ranks"], "ranks", None),
        (["--unset", "scheduler_options.qos"], "scheduler_options", {}),
    ],
)
def test_config_changes_one_key(uncalibrated, words, key, value):
    site = uncalibrated
    site.home.create()
    site.configure('\ufeff# ours\r\nretries = 2  # why\r\n[scheduler_options]\r\nqos = "low"\r\nranks = 8')
    site.sds("config", *words)
    settings = site.listed("config")
    assert (settings[key], settings["retries"]) == (value, 2)
    assert site.home.settings.read_text().startswith("# ours\nretries = 2  # why\n")


def test_config_refuses_mistakes_and_mends_a_broken_file(site):
    site.sds("config", "budget", "2G")
    assert site.listed("status")["budget_bytes"] == 2 << 30
    assert site.sds("config", "budget").stdout == "2 GiB\n"
    assert site.sds("config").stdout.startswith("set      budget = 2 GiB\ndefault")
    before = site.home.settings.read_text()
    assert "budget" in site.refusal("config", "budgte", "1G")
    for words in (["budget", "lots"], ["budget", "500"], ["accelerate", "maybe"], ["queue", "a\nb"]):
        assert "nothing was changed" in site.refusal("config", *words)
    assert site.home.settings.read_text() == before
    site.configure('budgte = "1G"\nranks = 0')
    site.sds("config", "--unset", "budgte")
    site.sds("config", "ranks", "2")
    assert site.listed("config", "ranks") == 2


def test_a_hint_for_an_archive_takes_a_line_and_gives_one_replica(site):
    write_days(site.folder / "days", 8, grid=(100, 100), names=("t", "u"))
    lines = site.sds(
        "hint", "days", "--dataset", "t", "--dataset", "u", "--shape", ":,1,1"
    ).stdout.splitlines()
    assert len(lines) == 2 and "day_*.nc:/t (8 files)" in lines[0]
    site.sds("optimize")
    assert [replica["steps"] for replica in site.listed("replicas")] == [8, 8]
    assert site.sds("hint", "days", "--dataset", "x", "--shape", "1", status=1).stderr.count("\n") == 6


def test_bash_completes_commands_and_options(site):
    script = """
        eval "$(sds --show-completion)"
        for line in "opt" "optimize --dr"; do
            COMP_WORDS=(sds $line); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
            _sds_completion sds; echo "${COMPREPLY[@]}"
        done
    """
    done = site.plain(["bash", "-c", script], PATH=f"{SDS.parent}:{os.environ['PATH']}")
    assert done.stdout.split() == ["optimize", "--dry-run"]
