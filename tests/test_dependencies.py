"""Each folder uses only the folders and the libraries that the architecture allows it."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MAY_USE = {
    "proto": set(),
    "core": {"proto"},
    "models": {"proto", "core"},
    "reorganizers": {"proto", "core"},
    "server": {"proto", "core", "models"},
    "client": {"proto", "core"},
}
CONFINED = {
    "mpi4py": {"reorganizers"},
    "db": {"server"},
    "cryptography": {"server"},
    "sklearn": {"models"},
    "grpc": {"server", "client"},
    "h5py": {"reorganizers", "server", "client"},
    "hdf5": set(),
    "mpi": set(),
}


def uses(text):
    found = set(re.findall(r'^\s*(?:from |import |#include ["<])(?:sds\.)?(\w+)', text, re.MULTILINE))
    for names in re.findall(r"^\s*from sds import (.+)", text, re.MULTILINE):
        found |= set(re.findall(r"\w+", names))
    return found


def test_every_spelling_of_a_dependency_is_seen():
    text = (
        "from sds.server.x import y\n    import sds.models\nfrom sds import client\n#include "
        '"core/a.h"\n#include <hdf5.h>'
    )
    assert uses(text) >= {"server", "models", "client", "core", "hdf5"}


@pytest.mark.parametrize("folder", MAY_USE)
def test_folder_keeps_to_its_dependencies(folder):
    files = [path for path in (ROOT / folder).rglob("*") if path.suffix in (".py", ".cc", ".h")]
    assert files
    forbidden = MAY_USE.keys() - MAY_USE[folder] - {folder} | {
        name for name, users in CONFINED.items() if folder not in users
    }
    assert {path.name: found for path in files if (found := uses(path.read_text()) & forbidden)} == {}


FILE_SYSTEM_CALL = re.compile(
    r"(?<![\w.>])(?:::)?(?:p?read|p?write|f?stat|lstat|access|readlink|realpath|rename|unlink|f?chmod|fopen"
    r"|posix_fadvise)\((?:\w*descriptor|\w+\.c_str|path)|(?<!\w)::(?:open|close)\((?:path|descriptor)|<(?:filesystem|fstream)>"
)


def test_the_core_reaches_the_file_system_only_through_the_env():
    calling = {
        path.name for path in (ROOT / "core/src").rglob("*.cc") if FILE_SYSTEM_CALL.search(path.read_text())
    }
    assert calling == {"env.cc"}
