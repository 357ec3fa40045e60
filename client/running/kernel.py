"""`sds kernel`: a Jupyter kernel whose Python runs under `sds run`."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from sds.core.errors import SdsError
from sds.core.home.paths import Home

_INSTALL = """\
import sys
from ipykernel.kernelspec import install

name, title, prefix = sys.argv[1:]
print(install(kernel_name=name, display_name=title, user=not prefix, prefix=prefix or None))
"""


def install_kernel(python: Path | None, name: str, prefix: Path | None) -> tuple[str, Path]:
    """Returns its title and its folder. A kernel for all users leaves each their own home."""
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", name, re.ASCII):
        raise SdsError(f"Jupyter takes no kernel named {name!r}; use letters, digits and ._-")
    python, title = python or Path(sys.executable), "Python (SDS)" if name == "sds" else f"{name} (SDS)"
    try:
        done = subprocess.run(
            [python, "-c", _INSTALL, name, title, prefix.absolute() if prefix else ""], capture_output=True
        )
    except OSError as error:
        raise SdsError(f"cannot run {python}: {error.strerror}; give --python another path") from error
    if done.returncode or not done.stdout:
        cause = os.fsdecode(done.stderr).strip().rpartition("\n")[2]
        remedy = (
            f"run {python} -m pip install ipykernel"
            if "No module" in cause
            else "check --python and --prefix"
        )
        raise SdsError(f"{python} cannot install a kernel ({cause}); {remedy}")
    file = Path(os.fsdecode(done.stdout.splitlines()[-1]), "kernel.json")
    spec = json.loads(file.read_bytes())
    spec["argv"][:0] = [sys.executable, "-P", "-m", "sds.client", "run", "--quiet", "--"]
    if prefix is None:  # Jupyter's server may have been started with other variables, and it expands $
        spec["env"] = {"SDS_HOME": str(Home.from_environment().root).replace("$", "$$")}
    file.write_text(json.dumps(spec, indent=1))
    return title, file.parent
