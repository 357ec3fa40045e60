"""A real Slurm in a temporary folder."""

import getpass
import os
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from support.site import free_port, wait_for

# MpiDefault is left at Slurm's own default, which is none.
_CONFIG = """
ClusterName=sds
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
{hosts}
PartitionName=main Nodes=ALL Default=YES State=UP
PartitionName=held Nodes=ALL State=DOWN
"""
_ON_LOOPBACK = """
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
NodeName={host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=4000
"""


def configure(folder, hosts):
    """Returns the command that starts munge."""
    folder.chmod(0o755)
    (folder / "munge.key").write_bytes(os.urandom(64))
    (folder / "munge.key").chmod(0o600)
    (folder / "slurm.conf").write_text(_CONFIG.format(folder=folder, user=getpass.getuser(), hosts=hosts))
    files = {"socket": "sock", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
    return [
        "munged",
        "--foreground",
        "--force",
        *(f"--{key}={folder}/munge.{end}" for key, end in files.items()),
    ]


@contextmanager
def cluster():
    """Of one node, on loopback. Yields the environment that reaches it."""
    with tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp") as name, ExitStack() as stack:
        folder = Path(name)
        environment = os.environ | {"SLURM_CONF": str(folder / "slurm.conf")}

        def start(*command):
            log = stack.enter_context((folder / f"{command[0]}.log").open("w"))
            daemon = stack.enter_context(
                subprocess.Popen(
                    [f"/usr/sbin/{command[0]}", *command[1:]], env=environment, stdout=log, stderr=log
                )
            )
            stack.callback(daemon.terminate)

        host = socket.gethostname().split(".")[0]
        start(*configure(folder, _ON_LOOPBACK.format(host=host, ports=[free_port(), free_port()])))
        wait_for((folder / "munge.sock").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D")
        wait_for(
            lambda: (
                "idle" in subprocess.run(["sinfo"], env=environment, capture_output=True, text=True).stdout
            )
        )
        yield {"SLURM_CONF": environment["SLURM_CONF"]}
