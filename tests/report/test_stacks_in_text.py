"""Which frames of a stack the text report shows."""

import re

from commands import output_of
from recordings import Frame, Site, dump
from soak_data import MIB, process, state


def shown(tmp_path, *frames):
    leak = Site("device_memory", frames, 0)
    text = output_of(
        "report", dump(state({leak: MIB}, owner=process(state="exited")), tmp_path / "d")
    )
    return re.findall(r" in (\w+)\(\)", text), text


def own(*names):
    return [Frame("app.py", line, name) for line, name in enumerate(names, 1)]


def test_it_reaches_the_users_frames_through_a_library(tmp_path):
    library = [Frame("/env/site-packages/acllite/model.py", n, f"helper{n}") for n in range(1, 20)]
    functions, text = shown(tmp_path, *library, *own("handle", "main"))
    assert functions == ["helper1", "handle", "main"]
    assert "(18 more frames; --json has all)" in text


def test_recursion_does_not_hide_its_caller(tmp_path):
    functions, text = shown(tmp_path, *own("walk") * 40, *own("x", "train")[1:])
    assert functions == ["walk", "train"]
    assert "39 more frames" in text


def test_a_long_stack_keeps_both_ends(tmp_path):
    functions, text = shown(tmp_path, *own(*(f"f{n}" for n in range(30))))
    assert functions == [f"f{n}" for n in (0, 1, 2, 3, 4, 26, 27, 28, 29)]
    assert "21 more frames" in text


def test_a_whole_stack_leaves_nothing_to_count_and_a_cut_is_marked(tmp_path):
    assert "more frame" not in shown(tmp_path, *own("a", "b", "c", "d", "e", "f", "g"))[1]
    assert "too deep" in shown(tmp_path, *own("a", "b"), Frame("", 0, "..."))[1]
