"""Builds the small programs in tests/client/programs against each HDF5 that is at hand."""

import os
import subprocess
from pathlib import Path

import h5py
import pytest

PROGRAMS = Path(__file__).parents[1] / "client" / "programs"
LIBRARIES = ["debian", "h5py", "tables"]  # HDF5 1.10, 2.0 and 1.14
# The wheels have no headers. The programs keep to what is the same in Debian's.
ANY_VERSION = {"HDF5_DISABLE_VERSION_CHECK": "2"}
# `make test` gets parallel HDF5 1.14 from conda-forge. Collective metadata reads do nothing in Debian's.
CONDA = Path(__file__).parents[2] / "build" / "parallel-hdf5"
MPIEXEC = {"mpich": "/usr/bin/mpiexec.mpich", "conda": CONDA / "bin" / "mpiexec"}
_HAS_CONDA = CONDA.is_dir() or bool(os.environ.get("CI"))
PARALLEL_LIBRARIES = [
    "mpich",
    pytest.param(
        "conda", marks=pytest.mark.skipif(not _HAS_CONDA, reason="needs micromamba, mamba or conda")
    ),
]


def _debian(option, package):
    return subprocess.run(
        ["pkg-config", option, package], check=True, capture_output=True, text=True
    ).stdout.split()


def link_flags(library):
    if library == "debian":
        return _debian("--libs", "hdf5-serial")
    folder = Path(h5py.__file__).parents[1] / f"{library}.libs"
    return [next(folder.glob("libhdf5-*")), f"-Wl,-rpath,{folder}", "-Wl,--disable-new-dtags"]


def compile_c(name, folder, library="debian", flags=()):
    output = folder / f"{name}.{library}"
    source = [PROGRAMS / f"{name}.c", "-O2", "-Wall", "-Werror", "-o", output]
    if library == "mpich":
        command = [
            "/usr/bin/mpicc.mpich",
            *source,
            *_debian("--cflags", "hdf5-mpich"),
            *_debian("--libs", "hdf5-mpich"),
        ]
    elif library == "conda":
        folders = [f"-I{CONDA}/include", f"-L{CONDA}/lib", f"-Wl,-rpath,{CONDA}/lib"]
        command = ["gcc", *source, *folders, "-lhdf5", "-lmpi"]
    elif library == "none":
        command = ["gcc", *source]
    else:
        command = ["gcc", *source, *_debian("--cflags", "hdf5-serial"), *link_flags(library)]
    subprocess.run([*command, *flags], check=True)
    return output


def compile_fortran(name, folder, library="serial"):
    output = folder / name
    flags = [*_debian("--cflags", f"hdf5-{library}"), *_debian("--libs", f"hdf5-{library}"), "-lhdf5_fortran"]
    compiler = "/usr/bin/mpif90.mpich" if library == "mpich" else "gfortran"
    subprocess.run([compiler, PROGRAMS / f"{name}.f90", "-o", output, *flags], check=True)
    return output
