"""Each file, by its own tool. test_slurm.py submits the batch script."""

import shlex
import sys
from pathlib import Path

from sds.server.settings import load_settings
from support.data import read_series

DEPLOY = Path(__file__).parents[2] / "deploy"


def installed(site, name):
    (site.folder / name).write_text((DEPLOY / name).read_text().replace("/opt/sds", sys.prefix))
    return site.folder / name


def test_the_systemd_unit(site):
    assert (
        "sds.service" not in site.plain(["systemd-analyze", "verify", installed(site, "sds.service")]).stderr
    )


def test_the_module_file_puts_programs_under_sds(served, maps):
    script = (
        f'eval "$(modulecmd sh load {installed(served, "modulefile")})"; sds status; '
        f"{shlex.join(map(str, read_series(maps)))}"
    )
    served.plain(["sh", "-c", script], SDS_LOG="log")
    assert (served.folder / "log").read_text().count("from=replica") == 3


def test_the_sample_settings():
    assert load_settings(DEPLOY / "config.toml").scheduler == "slurm"
