"""Runs mypy --strict on the given source folders, as the packages of `sds` that the wheel makes of them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import sds

# mypy reports nothing about installed code, so it gets a copy that has the generated stubs too.
copy = Path("build/typecheck")
shutil.rmtree(copy, ignore_errors=True)
shutil.copytree(sds.__path__[0], copy / "sds", ignore=shutil.ignore_patterns("*.so", "__pycache__"))
for package in sys.argv[1:]:
    shutil.copytree(package, copy / "sds" / package, dirs_exist_ok=True)
mypy = [sys.executable, "-m", "mypy"]
status = subprocess.run([*mypy, "-p", "sds"], env=os.environ | {"MYPYPATH": str(copy)}).returncode
tools = [str(path) for folder in ("benchmarks", "scripts") for path in Path(folder).glob("*.py")]
sys.exit(status or subprocess.run([*mypy, *tools], env=os.environ | {"MYPYPATH": "benchmarks"}).returncode)
