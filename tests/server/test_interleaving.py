"""What ranks print at once has to stay readable."""

import shlex
import sys

import pytest

# Lets the ranks take turns write by write, which is the worst that a real launcher does.
LAUNCHER = """
import itertools, os, pathlib, pickle, socket, subprocess, sys, tempfile

role, place, *command = sys.argv[1:]
if role == "rank":
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    subprocess.run(command, stdout=theirs, stderr=theirs, close_fds=False, env=os.environ | {
        "PYTHONUNBUFFERED": "1"
    })
    theirs.send(b"END")
    writes = list(iter(lambda: ours.recv(1 << 16), b"END"))
    pathlib.Path(place, str(os.getpid())).write_bytes(pickle.dumps(writes))
else:
    ranks, *command = command
    with tempfile.TemporaryDirectory() as place:
        rank = [sys.executable, __file__, "rank", place, *command]
        for each in [["mpirun", "-n", ranks, *rank]] if role == "together" else [rank] * int(ranks):
            subprocess.run(each)
        writes = [pickle.loads(file.read_bytes()) for file in pathlib.Path(place).iterdir()]
    os.write(1, b"".join(itertools.chain(*itertools.zip_longest(*writes, fillvalue=b""))))
"""


def interleave(site, role):
    (site.folder / "launcher.py").write_text(LAUNCHER)
    site.configure(f'launcher = "{shlex.join([sys.executable, str(site.folder / "launcher.py"), role])}"')


@pytest.mark.parametrize(("role", "status", "words"), [("together", 0, "ok "), ("apart", 1, "PROBLEM ")])
def test_the_doctor(site, role, status, words):
    interleave(site, role)
    (line,) = [line for line in site.sds("doctor", status=status).stdout.splitlines() if " MPI  " in line]
    assert line.startswith(words)


def test_a_failure_is_told_once(site, maps):
    interleave(site, "apart")
    message = site.refusal("reorganize", maps, "--dataset", "data", "--ranks", "2")
    assert message.count("2 ranks were started") == 1
