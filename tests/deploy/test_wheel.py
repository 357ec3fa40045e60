"""The wheel, for a user with no rights on a system that has only Python, a shell and glibc 2.28."""

import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BARE = ROOT / "build" / "bare"  # `make test-release` makes it, and the wheel
NOBODY = 65534
AS_A_NEW_USER = """
    python -m venv sds
    sds/bin/pip install --quiet --no-index --find-links /wheels "$(echo /wheels/sds_hdf5-*.whl)[mpich,xarray]"
    sds/bin/sds demo
    sds/bin/python -c "
import os, time, numpy as np, xarray as xr
print(os.confstr('CS_GNU_LIBC_VERSION'), 'as', os.getuid())
for day in range(3):
    t = xr.DataArray(np.full((1, 99, 99), day), {'time': [day]}, ('time', 'y', 'x'), name='t')
    t.to_netcdf(f'{day}.nc', encoding={'t': {'zlib': True}})
time.sleep(0.2)  # netCDF4 reads files that are younger
print(xr.open_dataset('*.nc', engine='sds').t[:, 5, 5].values)"
    sds/bin/sds patterns
"""

pytestmark = [
    pytest.mark.release,
    pytest.mark.skipif(not BARE.exists(), reason="`make test-release` builds the wheel, if it finds conda"),
]


def can_change_root():
    return (
        os.geteuid() == 0 and subprocess.run(["unshare", "--mount", "--net", "--pid", "true"]).returncode == 0
    )


def test_it_is_for_glibc_2_28_and_has_the_licences():
    (wheel,) = BARE.glob("wheels/sds_hdf5-*.whl")
    shown = subprocess.check_output([sys.executable, "-m", "auditwheel", "show", wheel], text=True)
    assert "manylinux_2_28" in wheel.name and int(shown.split('"manylinux_2_')[1][:2]) <= 28
    with zipfile.ZipFile(wheel) as archive:
        assert b"Oracle" in archive.read("sds/licenses/berkeley-db.txt")
        assert not [name for name in archive.namelist() if ".libs/" in name and not name.endswith("/")]


@pytest.mark.skipif(not can_change_root(), reason="a bare root file system needs root and namespaces")
def test_a_new_user_installs_it_and_runs_the_demo_and_the_backend():
    with tempfile.TemporaryDirectory(prefix="bare-") as name:
        root = Path(name)
        root.chmod(0o755)
        for folder in ("usr", "lib64", "wheels", "proc", "dev", "etc", "tmp", "home"):
            (root / folder).mkdir()
        (root / "tmp").chmod(0o1777)
        (root / "bin").symlink_to("usr/bin")
        (root / "etc/hosts").write_text("127.0.0.1 localhost\n")
        (root / "etc/passwd").write_text(f"user:x:{NOBODY}:{NOBODY}::/home:/bin/sh\n")
        shutil.chown(root / "home", NOBODY, NOBODY)
        enter = f"""
            mount --bind "$1/python" usr; mount --bind "$1/glibc" lib64; mount --bind "$1/wheels" wheels
            mount -t proc none proc; mount --rbind /dev dev; mount -t tmpfs none dev/shm
            hostname localhost; ip link set lo up
            chroot=$(command -v chroot)
            exec env -i HOME=/home PATH=/usr/bin "$chroot" --userspec={NOBODY}:{NOBODY} . sh -ec "cd; $2"
        """
        namespaces = ["unshare", "--mount", "--net", "--uts", "--ipc", "--pid", "--fork"]
        done = subprocess.run(
            [*namespaces, "sh", "-ec", enter, "sh", BARE, AS_A_NEW_USER],
            cwd=root,
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stdout + done.stderr
    for words in ("The bytes match", f"glibc 2.28 as {NOBODY}", "[0 1 2]", ".nc:/t (3 files)"):
        assert words in done.stdout
