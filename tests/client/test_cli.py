import os
import shlex
import signal
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest

from support.data import read_series, write_maps
from support.site import SDS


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
    assert path.name in page.text and "3 of 6" in page.text


def test_the_demo(site):
    assert "The bytes match" in site.sds("demo").stdout
    assert site.listed("status")["reads"] == 0


def test_run_and_help_import_nothing_heavy():
    code = "import sys, sds.client.cli.app, sds.client.run; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], env=os.environ, text=True).split()
    assert not {"numpy", "grpc", "h5py", "google.protobuf", "rich"} & set(imported)


def test_doctor(site, maps):
    assert "can be intercepted: 3 reads" in site.sds("doctor", "--", *read_series(maps)).stdout
    assert "no H5Dread was intercepted" in site.sds("doctor", "--", "true", status=1).stdout
    site.configure('launcher = "true"')
    assert "PROBLEM  MPI" in site.sds("doctor", status=1).stdout
