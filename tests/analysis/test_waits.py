from hypothesis import given, settings
from hypothesis import strategies as st
from internals import Queues, Task, follow


def queues(**streams):
    """Queues from words such as `work`, `record:e` and `wait:e`."""

    def task(word):
        kind, *signals = word.split(":")
        return Task(kind, tuple(signals), word)

    return Queues({name: [task(word) for word in text.split()] for name, text in streams.items()})


def test_waits_lead_to_the_task_that_blocks_them():
    graph = queues(a="wait:x", b="wait:y record:x", c="work record:y", decoy="work record:z")
    assert graph.trace("a").paths == (("a", "b", "c"),)


def test_a_wait_with_no_pending_record_ends_the_trail():
    assert queues(a="wait:x", b="record:y").trace("a").paths == (("a",),)


def test_a_cycle_is_told_apart_from_the_way_into_it():
    trail = queues(a="wait:x", b="wait:y record:x record:z", c="wait:z record:y").trace("a")
    assert (trail.paths, trail.approach, trail.cycle) == ((), ("a",), ("b", "c"))


def test_a_stream_can_wait_for_itself():
    assert queues(a="wait:x record:x").trace("a").cycle == ("a",)


def test_a_second_record_outside_the_cycle_is_a_way_out():
    trail = queues(a="wait:x record:y", b="wait:y record:x", c="work record:x").trace("a")
    assert (trail.paths, trail.cycle) == ((("a", "c"),), ())


def test_settling_leaves_only_what_can_never_run():
    left = queues(a="wait:x work wait:never work", b="work record:x").settled()
    assert {name: [task.origin for task in tasks] for name, tasks in left.pending.items()} == {
        "a": ["wait:never", "work"]
    }


def test_a_long_chain_needs_no_recursion():
    (path,) = follow(0, lambda node: [node + 1] if node < 50_000 else []).paths
    assert len(path) == 50_001


WORDS = st.sampled_from(["work", *(f"{kind}:{e}" for kind in ("wait", "record") for e in "xyz")])


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.dictionaries(st.sampled_from("abcd"), st.lists(WORDS, max_size=5)))
def test_settling_agrees_with_running_one_task_at_a_time(streams):
    left = queues(**{name: " ".join(words) for name, words in streams.items()}).settled()
    ran = set()
    while movable := [
        words
        for words in streams.values()
        if words and (not words[0].startswith("wait") or f"record:{words[0][-1]}" in ran)
    ]:
        ran.add(movable[0].pop(0))
    assert {name: len(tasks) for name, tasks in left.pending.items()} == {
        name: len(words) for name, words in streams.items() if words
    }
