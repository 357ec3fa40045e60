import re
import shlex
import signal
import subprocess
import sys
from html.parser import HTMLParser
from itertools import chain, product
from pathlib import Path

import h5py
import pytest
import typer

from sds.client.cli import run_options
from sds.client.cli.app import app
from support.data import read_series, write_maps
from support.site import SDS, python


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["missing.h5", "--dataset", "data"], "No such file"),
        ([__file__, "--dataset", "data"], "not an HDF5 file"),
        (["MAPS", "--dataset", "dta"], "no dataset /dta; it has /data"),
        (["MAPS", "--dataset", "data", "--order", "0,0,1"], "name each axis once"),
        (["MAPS", "--dataset", "data", "--order", "a,b"], "like 2,0,1"),
        (["MAPS", "--dataset", "data", "--tile", "4,4"], "one positive length for each axis"),
        (["MAPS", "--dataset", "data", "--memory", "lots"], "not a size"),
        (["MAPS", "--dataset", "data", "--memory", "20K"], "give at least --memory"),
        (["MAPS"], "--dataset"),
    ],
)
def test_mistakes_get_one_line(site, maps, arguments, words):
    assert words in site.refusal("reorganize", *(maps if each == "MAPS" else each for each in arguments))


def test_no_mpi(site, maps):
    message = site.refusal("reorganize", maps, "--dataset", "data", MPI4PY_LIBMPI="/nowhere/libmpi.so")
    assert "no MPI was found" in message


@pytest.mark.parametrize("options", [[], ["--report", "report.json"]])
def test_run_keeps_status_streams_and_signals(site, options):
    def start(script):
        command = [SDS, "run", *options, "--", "sh", "-c", script]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        return subprocess.Popen(command, env=site.environment, cwd=site.folder, text=True, **pipes)

    with start("cat; echo oops >&2; exit 7") as process:
        assert (*process.communicate("in"), process.returncode) == ("in", "oops\n", 7)
    with start("echo ready; exec sleep 60") as process:
        process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        assert process.wait() == -signal.SIGTERM
    assert site.sds("run", *options, "--", "no-such-program", status=127).stderr.count("\n") == 1


def test_env_and_the_log(served, maps):
    script = f'eval "$({SDS} env)"; {shlex.join(map(str, read_series(maps)))}'
    served.plain(["sh", "-c", script], SDS_LOG="a log")
    lines = (served.folder / "a log").read_text().splitlines()
    assert len(lines) == 3
    assert all('dataset="/data" selection=[0:40,' in line and "from=replica" in line for line in lines)


def test_replicas_are_listed_and_dropped(served, maps):
    (replica,) = served.listed("replicas")
    assert (replica["sources"], replica["dataset"]) == ([str(maps)], "/data")
    assert replica["bytes"] == sum(file.stat().st_size for file in Path(replica["path"]).iterdir())
    assert "no replica has the id" in served.refusal("drop", replica["id"], "zz")
    assert "no replica has the id" in served.refusal("drop", replica["id"], "missing.h5")
    served.sds("drop", replica["id"][:6])
    assert served.run(read_series(maps)).fallbacks == {"no_replica": 3}


def test_explain(site, maps):
    assert "No reads" in site.sds("explain", maps).stdout
    site.run(read_series(maps))
    (explained,) = site.listed("explain", maps)
    chosen, *others = explained["candidates"]
    assert chosen["chosen"] and chosen["seconds"] == min(each["seconds"] for each in [chosen, *others])
    assert len(others) >= 2
    text = site.sds("explain", maps).stdout
    assert "line along axis 0" in text and chosen["reason"] in text and "Verdict: build" in text


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def test_the_report_is_self_contained_and_names_stay_text(site):
    site.sds("report")
    assert "No reads have been traced" in (site.folder / "sds-report.html").read_text()
    path = write_maps(site.folder / "<script src=x>&.h5")
    site.run(read_series(path))
    site.sds("optimize")
    assert site.run(read_series(path), route="auto").redirected == 3
    site.sds("report", "-o", "page.html")
    page = Page((site.folder / "page.html").read_text())
    assert "script" not in page.tags and not page.attributes & {"src", "href"}
    assert page.tags.count("circle") == 2
    assert path.name in page.text and "3 of 6" in page.text and "Time saved" not in page.text


def test_the_demo(site):
    assert "The bytes match" in site.sds("demo").stdout
    assert site.listed("status")["reads"] == 0


def imported_by(site, *arguments):
    printed = site.plain([sys.executable, "-X", "importtime", *arguments]).stderr
    return set(re.findall(r"^import time:.*\| +([\w.]+)$", printed, re.MULTILINE)), printed


def test_help_imports_nothing_heavy(site):
    imported, _ = imported_by(site, SDS, "run", "--help")
    assert "typer" in imported and not {"numpy", "grpc", "h5py", "google.protobuf", "rich"} & imported


READ_WORDS = python("h5py.File('words.h5')['data'][...]")


@pytest.mark.parametrize(
    ("arguments", "words", "needed"),
    [
        (["true"], "", []),
        (["-q", "--", "true"], "", []),
        (["--summary", "true"], "no read of", ["sds.core.native"]),
        (["--report=/dev/stderr", "--quiet", "true"], '"reads": 0', ["sds.core.native", "json"]),
        (["--summary", "--report", "counts", "--", *READ_WORDS], "SDS left", ["sds.core.native", "json"]),
    ],
)
def test_run_imports_little(uncalibrated, arguments, words, needed):
    site = uncalibrated
    with h5py.File(site.folder / "words.h5", "w") as file:
        file["data"] = ["word"]
    basics = "atexit, collections.abc, contextlib, fcntl, gc, pathlib, pwd, signal, threading, typing, zlib"
    for settings, more in [(None, []), ('budget = "1G"', []), ('tile_cache = "1G"', ["tomllib"])]:
        if settings:
            site.configure(settings)
        imported, printed = imported_by(site, SDS, "run", *arguments)
        allowed, _ = imported_by(
            site, "-c", ", ".join(["import encodings.utf_8_sig", basics, *needed, *more])
        )
        assert words in printed
        assert {name.partition(".")[0] for name in imported - allowed} <= {"sds"}
        assert ("sds.core.native" in imported) == bool(needed)


def test_run_parses_its_options_as_typer_does():
    command = typer.main.get_command(app).commands["run"]
    declared = [name for each in command.params for name in each.opts + each.secondary_opts if name[0] == "-"]
    vocabulary = [*declared, "--report=~/a=b", "--quiet=1", "--qui", "--", "program"]
    for words in chain.from_iterable(product(vocabulary, repeat=count) for count in range(4)):
        try:
            given = command.make_context("run", list(words)).params
            expected = list(given["command"]), given["report"], given["summary"]
        except typer.TyperException:
            expected = None
        assert run_options.parse(words) == expected, words


def test_run_names_a_mistake_in_its_options(site):
    assert "No such option" in site.refusal("run", "--sumary", "--", "true")
    assert "sds run --help" in site.refusal("run", "--quiet", "--")


def test_run_leaves_no_folder_behind_and_needs_none(site):
    (temporary := site.folder / "tmp").mkdir()
    script = 'touch "$SDS_REPORT_FOLDER/x"; dirname "$SDS_REPORT_FOLDER"'
    assert site.sds("run", "--summary", "sh", "-c", script, TMPDIR=temporary).stdout == f"{temporary}\n"
    assert not list(temporary.iterdir())
    removing = 'rm -r "$SDS_REPORT_FOLDER"; exit 3'
    done = site.sds("run", "--summary", "sh", "-c", removing, TMPDIR="/nowhere", status=3)
    assert "The command failed" in done.stderr


def test_doctor(site, maps):
    assert "can be intercepted: 3 reads" in site.sds("doctor", "--", *read_series(maps)).stdout
    assert "no read was intercepted" in site.sds("doctor", "--", "true", status=1).stdout
    site.configure('launcher = "true"')
    assert "PROBLEM  MPI" in site.sds("doctor", status=1).stdout
