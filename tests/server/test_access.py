import json
import os
import shutil
import stat
import struct
import subprocess
import tempfile
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from sds.client.running.preload import SHIM
from sds.proto.service_pb2 import ListRequest
from sds.proto.service_pb2_grpc import SdsStub
from sds.server.access import Access
from sds.server.replicas import folders
from support.compilers import compile_c
from support.data import read_series, write_maps
from support.site import SDS, Site, free_port, python

GROUP, MEMBER, STRANGER = 54321, 54001, 54002
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can be other users")


def test_a_home_is_private_whatever_the_umask(tmp_path, maps):
    site = Site(tmp_path, calibrated=False)
    subprocess.run([SDS, "server", "start"], env=site.environment, umask=0, check=True)
    try:
        modes = {
            stat.S_IMODE(path.stat().st_mode) & 0o077 for path in [site.home.root, *site.home.root.rglob("*")]
        }
    finally:
        site.sds("server", "stop")
    assert modes == {0}


@pytest.mark.parametrize("folder", [".", "routes", "replicas", ".."])
def test_a_home_that_anyone_can_write_is_ignored(served, maps, folder):
    (served.home.root / folder).chmod(0o777)
    assert served.compare(read_series(maps)).fallbacks == {"untrusted_home": 3}
    assert not list(served.home.spool.iterdir())
    assert "neither leave traces there nor use its replicas" in served.sds("doctor", status=1).stdout


@pytest.fixture
def shared():
    """A home that a group shares, and a C program and the client where other users can run them."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder = Path(name)
        folder.chmod(0o755)
        (folder / "home").mkdir()
        os.chown(folder / "home", -1, GROUP)
        (folder / "home").chmod(0o2750)
        shutil.copytree(SHIM.parent, folder / "lib")
        (folder / "data").mkdir(mode=0o755)
        write_maps(folder / "data" / "a.h5").chmod(0o644)
        compile_c("reopen", folder)
        (folder / "logs").mkdir()
        (folder / "logs").chmod(0o777)
        yield Site(folder)


def served_as(site, user, groups):
    log = site.folder / "logs" / str(len(list((site.folder / "logs").iterdir())))
    environment = {
        "SDS_HOME": str(site.home.root),
        "SDS_LOG": str(log),
        "SDS_ROUTE": "always",
        "LD_PRELOAD": str(site.folder / "lib" / SHIM.name),
    }
    subprocess.run(
        ["./reopen.debian", "data/a.h5"],
        cwd=site.folder,
        env=environment,
        user=user,
        group=user,
        extra_groups=groups,
        umask=0o077,
        check=True,
    )
    return "from=replica" in log.read_text()


def member_can_read(replica):
    command = ["cat", Path(replica["path"]) / "tiles.0"]
    done = subprocess.run(command, user=MEMBER, group=MEMBER, extra_groups=[GROUP], capture_output=True)
    return done.returncode == 0


@needs_root
def test_a_shared_home_serves_its_group_only_what_all_of_it_can_read(shared):
    shared.sds("reorganize", "data/a.h5", "--dataset", "data")
    assert served_as(shared, MEMBER, [GROUP])
    assert not served_as(shared, STRANGER, [])
    assert {stat.S_IMODE(trace.stat().st_mode) for trace in shared.home.spool.iterdir()} == {0o640}
    assert shared.listed("status")["redirected"] == 1

    (shared.folder / "data").chmod(0o700)
    (replica,) = shared.listed("replicas")
    assert "not all of it can read" in replica["withdrawn"]
    assert not list(shared.home.routes.iterdir()) and not member_can_read(replica)
    assert "not all of it can read" in shared.refusal("reorganize", "data/a.h5", "--dataset", "data")
    shared.sds("optimize")

    (shared.folder / "data").chmod(0o755)
    shared.sds("status")
    assert served_as(shared, MEMBER, [GROUP])


@needs_root
def test_a_member_who_cannot_write_the_home_uses_its_server_from_a_new_host(shared):
    code = f"""
        import socket, sds.client.control.channels
        from sds.client.control.connection import connect
        from sds.proto.service_pb2 import StatusRequest
        socket.sethostname("new")
        os.setgroups([{GROUP}]), os.setgid({MEMBER}), os.setuid({MEMBER})
        with connect() as server:
            print(server.GetStatus(StatusRequest()).pid)
    """
    shared.sds("server", "start")
    try:
        assert int(shared.plain(["unshare", "--uts", *python(code)]).stdout) == shared.listed("status")["pid"]
    finally:
        shared.sds("server", "stop")


@needs_root
def test_one_step_that_the_group_loses_closes_a_merged_replica(shared):
    for name in "bc":
        (shared.folder / name).mkdir(mode=0o755)
        write_maps(shared.folder / name / "a.h5").chmod(0o644)
    shared.sds("reorganize", "data/a.h5", "b/a.h5", "c/a.h5", "--dataset", "data")
    (replica,) = shared.listed("replicas")
    assert member_can_read(replica)
    (shared.folder / "b").chmod(0o700)
    shared.sds("status")
    assert not list(shared.home.routes.iterdir()) and not member_can_read(replica)
    (shared.folder / "b").rename(shared.folder / "private")
    shared.sds("optimize")
    assert not list(shared.home.routes.iterdir()) and not member_can_read(replica)
    (shared.folder / "private").rename(shared.folder / "b").chmod(0o755)
    shared.sds("status")
    assert len(list(shared.home.routes.iterdir())) == 3 and member_can_read(replica)


@contextmanager
def acting_as(user):
    group = os.getegid()
    os.setegid(GROUP)
    os.seteuid(user)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(group)


@needs_root
def test_a_server_hides_a_replica_that_another_member_built(shared):
    place = shared.home.replica(7)
    place.mkdir()
    (place / "tiles.0").write_bytes(b"data")
    for path in (shared.home.replicas, place, place / "tiles.0"):
        os.chown(path, -1, GROUP)
        path.chmod(0o2770)
    with acting_as(STRANGER):
        folders.hide(place)
    assert folders.located(place).is_dir() and not member_can_read({"path": folders.located(place)})
    with acting_as(MEMBER):
        assert not folders.is_gone(folders.located(place))
    with acting_as(STRANGER):
        folders.reveal(place, 0o007)
    assert member_can_read({"path": place}) and list(shared.home.replicas.iterdir()) == [place]


def test_a_typo_in_the_roots_withdraws_replicas_until_it_is_mended(served, maps):
    served.configure(f'roots = ["{maps.parent}x"]')
    served.sds("status")
    assert served.compare(read_series(maps)).fallbacks == {"no_replica": 3}
    for command in ("optimize", "verify", "replicas"):
        assert "withdrawn: " in served.sds(command).stdout
    assert not list(served.home.routes.iterdir())
    served.configure(f'roots = ["{maps.parent}"]')
    served.sds("status")
    assert served.compare(read_series(maps)).redirected == 3
    assert served.listed("replicas")[0]["withdrawn"] is None


@pytest.mark.parametrize("letter", ["x", "語"])
def test_a_huge_error_keeps_its_cause_and_its_remedy(site, maps, letter):
    message = site.refusal("reorganize", maps, "--dataset", letter * 20_000)
    assert "has no dataset" in message and message.endswith("it has /data\n")


@needs_root
def test_a_merged_replica_that_one_lost_step_withdraws_does_not_stay_for_ever(shared):
    for step in range(3):
        (shared.folder / "data" / str(step)).mkdir(mode=0o755)
        write_maps(shared.folder / "data" / str(step) / "a.h5").chmod(0o644)
    shared.configure("keep_unreachable_days = 1e-9")
    shared.sds("reorganize", "data/*/a.h5", "--dataset", "data")
    shutil.rmtree(shared.folder / "data" / "0")
    (replica,) = shared.listed("replicas")
    assert replica["withdrawn"] and replica["unreachable"]
    assert "unreachable for more than" in shared.sds("optimize").stdout


@needs_root
def test_a_home_of_another_user_is_ignored(served, maps):
    os.chown(served.home.root, STRANGER, STRANGER)
    assert served.compare(read_series(maps)).fallbacks == {"untrusted_home": 3}


@needs_root
def test_modes_and_access_lists(shared):
    path, access = shared.folder / "data" / "a.h5", Access(group=GROUP)

    def allowed(group, mode, *named):
        os.chown(path, -1, group)
        entries = sorted(
            [(1, 6, 0), (4, mode >> 3 & 7, 0), (32, mode & 7, 0), *named, *[(16, 7, 0)] * bool(named)]
        )
        os.setxattr(
            path,
            "system.posix_acl_access",
            struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *each) for each in entries),
        )
        return not access.refusal(os.fsencode(path))

    assert allowed(GROUP, 0o640) and allowed(0, 0o644) and allowed(0, 0o600, (8, 4, GROUP))
    assert not (
        allowed(0, 0o640)
        or allowed(GROUP, 0o604)
        or allowed(0, 0o604)
        or allowed(GROUP, 0o644, (2, 0, MEMBER))
    )


def test_the_server_keeps_to_its_roots(site, maps):
    (site.folder / "data").mkdir()
    (site.folder / "data" / "link.h5").symlink_to(maps)
    site.configure(f'roots = ["{site.folder / "data"}"]')
    assert "not below the server's roots" in site.refusal("reorganize", "data/link.h5", "--dataset", "data")
    site.run(read_series(maps))
    site.sds("optimize")
    assert site.listed("replicas") == []
    site.sds("hint", write_maps(site.folder / "data" / "a.h5"), "--dataset", "data", "--shape", ":,1,1")


def test_tcp_needs_tls_and_a_token_and_metrics_health_and_reflection_answer(site):
    address, metrics, token = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}", "0123456789abcdef"
    site.configure(f'listen = "{address}"')
    assert "needs TLS and a token" in site.refusal("server", "start")
    request = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out certificate "
        "-subj /CN=sds"
    )
    site.plain([*request.split(), "-addext", "subjectAltName=IP:127.0.0.1"])
    (site.folder / "token").write_text(f"{token}\n")
    files = {"tls_certificate": "certificate", "tls_key": "key", "token_file": "token"}
    site.configure(
        f'listen = "{address}"\nmetrics = "{metrics}"\n'
        + "".join(f'{key} = "{site.folder / name}"\n' for key, name in files.items())
    )
    site.sds("server", "start")
    try:
        remote = {"SDS_SERVER": address, "SDS_CERTIFICATE": "certificate", "SDS_HOME": "elsewhere"}
        assert str(site.home.root) in site.sds("status", SDS_TOKEN=token, **remote).stdout
        assert "token is wrong" in site.refusal("status", SDS_TOKEN="another", **remote)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://{metrics}/metrics"
        ) as reply:
            assert b"sds_replicas 0.0" in reply.read()
        with site.home.socket() as socket, grpc.insecure_channel(f"unix:{socket}") as channel:
            assert (
                health_pb2_grpc.HealthStub(channel)
                .Check(health_pb2.HealthCheckRequest(service="sds.v1.Sds"))
                .status
                == 1
            )
            assert "sds.v1.Sds" in ProtoReflectionDescriptorDatabase(channel).get_services()
            with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
                SdsStub(channel).ListReplicas(ListRequest(paths=[bytes(17 << 20)]))
    finally:
        site.sds("server", "stop")
    assert (
        json.loads(site.home.server_log.read_text().splitlines()[-1])["message"]
        == f"serving {site.home.root}"
    )
