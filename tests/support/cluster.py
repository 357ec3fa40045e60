"""Three hosts, each in namespaces of its own, with Slurm across them and MooseFS as their file system.

A fourth has the network's bridge and the servers. Nothing is bound or mounted outside the namespaces.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from support import slurm
from support.site import SDS, Site, wait_for

NAMES = ("alpha", "beta", "gamma")
ADDRESSES = {name: f"10.77.0.{number + 1}" for number, name in enumerate(("head", *NAMES))}
# A host keeps its own over a reboot. The others learn a new one only if that host happens to broadcast first.
_ETHERNET = {name: f"02:00:00:00:00:0{number + 1}" for number, name in enumerate(ADDRESSES)}
_NAMESPACES = ["--net", "--mount", "--uts", "--ipc", "--pid"]
_INIT = (
    "import signal, sys; signal.signal(signal.SIGCHLD, signal.SIG_IGN); print(flush=True); sys.stdin.read()"
)
_SLURM = """
SlurmctldHost=head
SlurmdTimeout=9
JobRequeue=0
NodeName=alpha,beta,gamma CPUs=4
"""


def _can_make_hosts():
    return (
        os.geteuid() == 0
        and os.access("/dev/fuse", os.R_OK | os.W_OK)
        and subprocess.run(["unshare", *_NAMESPACES, "--fork", "true"], capture_output=True).returncode == 0
    )


needs_cluster = pytest.mark.skipif(
    not _can_make_hosts(), reason="the tests on several hosts need root, namespaces and FUSE"
)


class Host:
    """It lasts until `stop`, or until the tests end."""

    def __init__(self, name, folder, environment):
        self.name, self._folder, self._environment, self._daemons = name, folder, environment, []
        self._init = subprocess.Popen(
            ["unshare", *_NAMESPACES, "--fork", "--mount-proc", sys.executable, "-c", _INIT],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._init.stdout.readline()
        self.pid = Path(f"/proc/{self._init.pid}/task/{self._init.pid}/children").read_text().strip()
        self.enter = ["nsenter", "--target", self.pid, *_NAMESPACES]
        self.shell(
            f"echo {name} >/proc/sys/kernel/hostname || hostname {name}; ip link set lo up;"
            f"mount --bind {folder}/hosts /etc/hosts; mount -t tmpfs none /dev/shm"
        )

    def shell(self, line):
        command = [*self.enter, "sh", "-ec", line]
        return subprocess.run(
            command, env=self._environment, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    def start(self, *command):
        with (self._folder / f"{self.name}-{command[0]}.log").open("a") as log:
            self._daemons.append(
                subprocess.Popen([*self.enter, *command], env=self._environment, stdout=log, stderr=log)
            )

    def seen_from_outside(self, path):
        return Path(f"/proc/{self.pid}/root{path}")

    def stop(self):
        self._init.stdin.close()
        for process in (*self._daemons, self._init):
            process.wait()


class Cluster:
    def __init__(self, folder, stack):
        self.folder, self.shared, self.hosts = folder, folder / "shared", {}
        self.variables = {"SLURM_CONF": str(folder / "slurm.conf")}
        self._environment = os.environ | self.variables | {"PATH": f"{os.environ['PATH']}:/usr/sbin"}
        self.shared.mkdir()
        (folder / "hosts").write_text(
            "127.0.0.1 localhost\n" + "".join(f"{address} {name}\n" for name, address in ADDRESSES.items())
        )
        self.head = Host("head", folder, self._environment)
        stack.callback(self.head.stop)
        stack.callback(lambda: [host.stop() for host in self.hosts.values()])
        self.head.shell(
            f"ip link add lan address {_ETHERNET['head']} type bridge;"
            f"ip address add {ADDRESSES['head']}/24 dev lan; ip link set lan up"
        )
        self._start_moosefs()
        self.head.start(*slurm.configure(folder, _SLURM))
        wait_for((folder / "munge.sock").exists)
        self.head.start("slurmctld", "-D")
        self.boot()
        self.hosts["alpha"].shell(f"chmod 755 {self.shared}")

    def _start_moosefs(self):
        folder = self.folder
        for name in ("master", "chunkserver", "disk"):
            (folder / name).mkdir()
        (folder / "master" / "metadata.mfs").write_text("MFSM NEW")
        (folder / "exports").write_text("* / rw,alldirs,admin,maproot=0:0\n")
        (folder / "disks").write_text(f"{folder}/disk\n")
        for name, own in (
            ("master", f"EXPORTS_FILENAME = {folder}/exports"),
            (
                "chunkserver",
                f"HDD_CONF_FILENAME = {folder}/disks\nMASTER_HOST = head\nMASTER_RECONNECTION_DELAY = 1",
            ),
        ):
            (folder / f"{name}.cfg").write_text(
                f"WORKING_USER = root\nWORKING_GROUP = root\nDATA_PATH = {folder / name}\n"
                f"NICE_LEVEL = 0\n{own}\n"
            )
            self.head.start(f"mfs{name}", "-f", "-c", folder / f"{name}.cfg")
            wait_for(lambda: ":9421" in self.head.shell("ss -ltn"))

    def boot(self):
        """Starts the hosts that are not running."""
        for name in sorted(set(NAMES) - set(self.hosts)):
            host = self.hosts[name] = Host(name, self.folder, self._environment)
            self.head.shell(f"ip link delete {name} 2>/dev/null || true")
            link = ["ip", "link", "add", name, "netns", self.head.pid, "type", "veth"]
            link += ["peer", "eth0", "address", _ETHERNET[name], "netns", host.pid]
            subprocess.run(link, env=self._environment, check=True)
            self.head.shell(f"ip link set {name} master lan up")
            host.shell(f"ip address add {ADDRESSES[name]}/24 dev eth0; ip link set eth0 up")
            host.start("mfsmount", "-f", "-H", "head", self.shared)
            wait_for((host.seen_from_outside(self.shared) / ".masterinfo").exists)
            host.start("slurmd", "-D", "-b")
        wait_for(
            lambda: self.head.shell("sinfo -h -N -p main -o %T || true").split() == ["idle"] * len(NAMES)
        )
        wait_for(lambda: shutil.disk_usage(self.hosts["alpha"].seen_from_outside(self.shared)).free)

    def throttle(self, name):
        """To a megabyte a second, in what it sends."""
        self.hosts[name].shell("tc qdisc add dev eth0 root tbf rate 8mbit burst 64kb latency 200ms")

    @contextmanager
    def misaddressed(self, sender, receiver):
        """What one host sends to the other is lost. Both still reach the file system."""
        entry = f"{ADDRESSES[receiver]} dev eth0"
        self.hosts[sender].shell(f"ip neighbour replace {entry} lladdr 02:00:00:00:00:ff")
        try:
            yield
        finally:
            self.hosts[sender].shell(f"ip neighbour delete {entry}")

    def crash(self, name):
        """The others are told nothing, as after a power cut."""
        self.head.shell(f"ip link set {name} down")
        self.hosts.pop(name).stop()


class HostSite(Site):
    """A shared folder and its home, as a user on one host has them. Commands take paths within the folder."""

    def __init__(self, cluster, name, folder_name, calibrated=False):
        self.host, self.inside = cluster.hosts[name], cluster.shared / folder_name
        super().__init__(self.host.seen_from_outside(self.inside), calibrated)
        del self.environment["SDS_TEST_SETTLE_SECONDS"]  # MooseFS has whole seconds
        self.environment |= cluster.variables | {
            "SDS_HOME": str(self.inside / "home"),
            "PATH": f"{SDS.parent}:{os.environ['PATH']}",
        }

    def _there(self, command):
        return [*self.host.enter, "env", "--chdir", self.inside, *command]

    def plain(self, command, *arguments, **options):
        return super().plain(self._there(command), *arguments, **options)

    def start(self, *arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
        return subprocess.Popen(self._there([SDS, *arguments]), env=self.environment, text=True, **pipes)


@contextmanager
def running_cluster():
    with tempfile.TemporaryDirectory(prefix="cluster-", dir="/tmp") as name, ExitStack() as stack:
        yield Cluster(Path(name), stack)
