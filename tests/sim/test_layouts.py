import json
import subprocess
from pathlib import Path

import pytest


def exports(library):
    listing = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    return {line.split()[-1] for line in listing.splitlines()}


def test_the_split_layout_exports_the_same_names_each_from_one_library(folder):
    parts = {library.name: exports(library) for library in (folder / "split").glob("*.so")}
    assert sorted(name for part in parts.values() for name in part) == sorted(
        exports(folder / "libascendcl.so")
    )
    assert "aclrtMalloc" in parts["libacl_rt.so"]
    assert "aclmdlUnload" in parts["libacl_mdl.so"]
    assert "acldvppMalloc" in parts["libacl_dvpp.so"]
    assert "aclCreateTensor" in parts["libnnopbase.so"]


@pytest.mark.parametrize(("layout", "public_calls"), [(".", None), ("split", 1)])
def test_only_a_model_library_of_its_own_calls_public_names(
    run, folder, tmp_path, layout, public_calls
):
    run(
        "rt.set_device(0); acl.mdl.load_from_file(sys.executable); acl.media.dvpp_malloc(8)",
        ACL_GUARD_RUNTIME=folder / layout / "libascendcl.so",
        ACL_GUARD_SIM=f"report={tmp_path}/report",
    )
    report = json.loads((tmp_path / "report").read_text())
    assert report["calls"].get("aclrtMalloc") == public_calls
    assert (report["handles"], report["live"]["model"], report["live"]["dvpp_memory"]) == (2, 1, 1)


def test_the_old_library_lacks_newer_names_and_acts_as_cann_5(run, folder):
    names = exports(folder / "old/libascendcl.so")
    assert {"aclrtQueryEvent", "aclrtCreateEventWithFlag", "aclsimUsage"} <= names
    assert not names & {"aclrtStreamQuery", "aclrtQueryEventStatus", "aclrtCreateEventExWithFlag"}
    version = run("print(acl.get_version())", ACL_GUARD_RUNTIME=folder / "old/libascendcl.so")
    assert version == "(1, 1, 0, 0)"


def test_a_c_program_with_threads_forks_and_a_million_of_everything(folder, tmp_path):
    program = tmp_path / "stress"
    source = Path(__file__).with_name("stress.c")
    linking = [f"-L{folder}", f"-Wl,-rpath,{folder}", "-lascendcl", "-pthread"]
    subprocess.run(["cc", source, "-o", program, *linking], check=True)
    subprocess.run([program, "1000000"], check=True, env={"ACL_GUARD_SIM": "events=16"})
