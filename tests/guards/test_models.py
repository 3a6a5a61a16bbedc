"""`Owned`, `check` and errors, with the handles of an inference program."""

import pytest
from programs import python

PRELUDE = """
        import acl, acl_guard as ag
        device = ag.Device(0)
        def kinds():
            return sorted(group.kind for group in ag.snapshot().by_site())
        def load():
            return ag.check(acl.mdl.load_from_file(__file__))
"""


def output_of(folder, source, **variables):
    done = python(folder, PRELUDE + source, **variables)
    assert done.stderr == ""
    return done.stdout


@pytest.mark.parametrize(
    "arguments", ["acl.mdl.unload", "lambda model: acl.mdl.unload(model), kind='model'"]
)
def test_a_model_is_reported_once_and_is_not_unloaded_after_a_reset(tmp_path, arguments):
    source = f"""
        with ag.Owned(load(), {arguments}) as model:
            print(kinds())
            acl.rt.reset_device(0)
            print(model.closed)
        print(ag.snapshot().findings)
    """
    assert output_of(tmp_path, source).split() == ["['model']", "True", "()"]


def test_the_name_of_the_release_means_nothing(tmp_path):
    source = """
        def unload_plugin(number):
            print("released")
        model = load()
        with ag.Owned(model, unload_plugin) as plugin:
            acl.mdl.unload(model)
            print(plugin.closed)
    """
    assert output_of(tmp_path, source).split() == ["False", "released"]


def test_check_gives_back_a_handle_that_comes_with_no_code(tmp_path):
    source = """
        dataset = ag.check(acl.mdl.create_dataset())
        print(kinds(), ag.check(acl.mdl.destroy_dataset(dataset)), kinds())
    """
    assert output_of(tmp_path, source).split() == ["['dataset']", "None", "[]"]


@pytest.mark.parametrize(
    ("acquire", "total"),
    [
        ("acl.mdl.load_from_file('model.om')", "64 B of device memory in 1 block, 6 models"),
        ("acl.media.dvpp_malloc(10 << 20)", "60.0 MiB of dvpp memory in 6 blocks"),
    ],
)
def test_running_out_of_memory_names_every_kind_that_takes_it(tmp_path, cann, acquire, total):
    (tmp_path / "model.om").write_bytes(bytes(10 << 20))
    source = f"""
        small = ag.DeviceBuffer(64)
        held = [ag.check({acquire}) for _ in range(6)]
        try:
            ag.DeviceBuffer(8 << 20)
        except MemoryError as error:
            print(error)
    """
    said = output_of(tmp_path, source, ACL_GUARD_SIM=f"cann={cann},memory=64MiB")
    assert total in said
    assert "program.py:9 in " in said
