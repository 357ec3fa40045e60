import json
import sys

from support.site import python

IN_A_NOTEBOOK = """
    from jupyter_client.manager import start_new_kernel

    manager, client = start_new_kernel(kernel_name="sds")
    reply = client.execute_interactive(f"import h5py; print(h5py.File({sys.argv[1]!r})['data'][:2, 0, 1])")
    manager.shutdown_kernel()
    assert reply["content"]["status"] == "ok"
"""


def test_a_notebook_reads_from_the_replica(served, maps):
    served.environment |= {name: str(served.folder / name) for name in ("JUPYTER_DATA_DIR", "IPYTHONDIR")}
    assert "Python (SDS)" in served.sds("kernel").stdout
    done = served.plain(python(IN_A_NOTEBOOK, maps), SDS_HOME="", SDS_ROUTE="always", SDS_LOG="log")
    assert "5.401e+03" in done.stdout and "from=replica" in (served.folder / "log").read_text()


def test_a_kernel_for_all_users_names_no_home(site):
    site.sds("kernel", "--prefix", "hub", "--name", "climate", "--python", sys.executable)
    spec = json.loads((site.folder / "hub/share/jupyter/kernels/climate/kernel.json").read_text())
    assert "sds.client" in spec["argv"] and "env" not in spec


def test_a_python_that_lacks_ipykernel(site):
    site.plain([sys.executable, "-m", "venv", "--without-pip", "bare"])
    assert "pip install ipykernel" in site.refusal("kernel", "--python", "bare/bin/python")
