"""A real one-node Slurm in a temporary folder, on loopback."""

import getpass
import os
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from support.site import free_port, wait_for

CONFIG = """
ClusterName=sds
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.sock
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=pmi2
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
NodeName={host} NodeAddr=127.0.0.1 CPUs=4
PartitionName=main Nodes=ALL Default=YES State=UP
PartitionName=held Nodes=ALL State=DOWN
"""


@contextmanager
def cluster():
    """Yields the environment that reaches it."""
    with tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp") as name, ExitStack() as stack:
        folder = Path(name)
        folder.chmod(0o755)
        (folder / "spool").mkdir()
        (folder / "munge.key").write_bytes(os.urandom(64))
        (folder / "munge.key").chmod(0o600)
        facts = {
            "host": socket.gethostname().split(".")[0],
            "ports": [free_port(), free_port()],
            "user": getpass.getuser(),
        }
        (folder / "slurm.conf").write_text(CONFIG.format(folder=folder, **facts))
        environment = os.environ | {"SLURM_CONF": str(folder / "slurm.conf")}

        def start(*command):
            log = stack.enter_context((folder / f"{command[0]}.log").open("w"))
            daemon = stack.enter_context(
                subprocess.Popen(
                    [f"/usr/sbin/{command[0]}", *command[1:]], env=environment, stdout=log, stderr=log
                )
            )
            stack.callback(daemon.terminate)

        files = {
            "socket": "munge.sock",
            "key-file": "munge.key",
            "pid-file": "munge.pid",
            "seed-file": "munge.seed",
        }
        start(
            "munged",
            "--foreground",
            "--force",
            *(f"--{option}={folder / file}" for option, file in files.items()),
        )
        wait_for((folder / "munge.sock").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D")
        wait_for(
            lambda: (
                "idle" in subprocess.run(["sinfo"], env=environment, capture_output=True, text=True).stdout
            )
        )
        yield {"SLURM_CONF": environment["SLURM_CONF"]}
