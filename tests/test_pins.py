"""All that `make` fetches from PyPI and conda-forge has a pin, and is installed at it."""

import json
import re
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def lines(path):
    return [line for line in path.read_text().splitlines() if not line.startswith("#")]


def pinned(requirements):
    """The versions for this Python, by name. Each requirement must allow one version only."""
    versions = {}
    for requirement in map(Requirement, requirements):
        assert re.fullmatch(r"==[^,*]+", str(requirement.specifier)), f"{requirement} is no pin"
        if not requirement.marker or requirement.marker.evaluate():
            versions[canonicalize_name(requirement.name)] = str(requirement.specifier).removeprefix("==")
    return versions


@pytest.fixture
def pins():
    return pinned(lines(ROOT / "requirements.txt"))


def test_every_dependency_has_a_pin_that_fits(pins):
    groups = [
        PROJECT["project"]["dependencies"],
        *PROJECT["project"]["optional-dependencies"].values(),
        *PROJECT["dependency-groups"].values(),
    ]
    for requirement in (Requirement(text) for group in groups for text in group):
        pin = pins.get(canonicalize_name(requirement.name))
        assert pin and pin in requirement.specifier, f"{requirement}: run `make pin-new`"


def test_pip_builds_with_the_tools_that_make_does(pins):
    assert pinned(PROJECT["build-system"]["requires"]).items() <= pins.items()


def test_the_installer_and_the_rest_are_at_their_pins(pins):
    assert "uv" in pins
    assert {name: version(name) for name in pins} == pins


def test_the_benchmarks_peers_are_pinned_and_leave_numpy_alone():
    peers = pinned(lines(ROOT / "benchmarks" / "requirements.txt"))
    assert {"kerchunk", "zarr"} <= peers.keys() and "numpy" not in peers


@pytest.mark.parametrize(
    "name",
    [
        "parallel-hdf5",
        pytest.param("wheels/compiler", marks=pytest.mark.release),
        pytest.param("bare/python", marks=pytest.mark.release),
    ],
)
def test_a_conda_environment_holds_its_pins_and_nothing_else(name):
    if not (folder := ROOT / "build" / name).is_dir():
        pytest.skip("needs micromamba, mamba or conda")
    committed = [set(lines(path)) for path in ROOT.glob("scripts/conda-pins/*/*.txt")]
    records = [json.loads(path.read_text()) for path in folder.glob("conda-meta/*.json")]
    assert {"{name}={version}={build}".format(**record) for record in records} in committed
