"""Random leases, waiters, pauses and closes: no lost ordering, no hang and no extra ID."""

import contextlib
import itertools

import internals
import pytest
from event_setups import IS_OLD_BUILD, is_held_up, raw, status_of
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import acl_guard as ag
from acl_guard import sim

STEPS, STREAMS, TIMEOUT = 50, 4, 10
CELL = 64  # On old runtimes a copy that is not aligned waits for its stream.
a_stream, a_lease = st.integers(0, STREAMS - 1), st.integers(0, 11)
with_leases = precondition(lambda self: self.leases)


def finish(stream):
    """The simulator runs all that can run before it looks at the clock, so a hang shows at once."""
    hangs = (
        status_of("aclrtSynchronizeStreamWithTimeout", stream.handle, 1)
        if sim.settings()["cann"] > 5
        else 0
    )
    stream.synchronize(0 if hangs else TIMEOUT)


class Pooling(RuleBasedStateMachine):
    """A cell is set just before each record, and copied just after each wait on that record."""

    @initialize(capacity=st.sampled_from([2, 3, 8, 12]))
    def open(self, capacity):
        sim.configure(events=8 * capacity)
        sim.reset_counts()
        self.guards = contextlib.ExitStack()
        self.guards.enter_context(ag.Device(0))
        self.marks, self.seen = (self.guards.enter_context(ag.DeviceBuffer(1 << 15)) for _ in "ab")
        self.marks.fill(0)
        self.seen.fill(0)
        self.records, self.waits = itertools.count(0, CELL), 0
        self.pool = ag.EventPool.default()
        self.streams = [ag.Stream() for _ in range(STREAMS)]
        self.needs = [{at} for at in range(STREAMS)]
        """For each stream, those that its queue may be waiting for."""
        self.pauses = {}
        self.leases = {}
        """For each, its cell and what its record needs, or None."""

    @rule()
    def lease(self):
        with self.unless_full() as timeout:
            self.leases[self.pool.lease(timeout)] = None

    @with_leases
    @rule(which=a_lease, producer=a_stream, waiters=st.lists(a_stream, max_size=3))
    def record(self, which, producer, waiters):
        event = self.pick(which)
        self.leases[event], mark = None, self.mark(producer)
        with self.unless_full(has_lease=True) as timeout:
            event.record(self.streams[producer], timeout)
            self.leases[event] = mark
        for waiter in waiters:
            self.wait(which, waiter)

    @with_leases
    @rule(which=a_lease, waiter=a_stream)
    def wait(self, which, waiter):
        event = self.pick(which)
        if mark := self.leases[event]:
            self.streams[waiter].wait_event(event)
            self.look(mark, waiter)
        else:
            with pytest.raises(ag.MisuseError):
                self.streams[waiter].wait_event(event)

    @with_leases
    @rule(which=a_lease, stream=a_stream)
    def reset(self, which, stream):
        self.pick(which).reset(self.streams[stream])
        self.leases[self.pick(which)] = None

    @with_leases
    @rule(which=a_lease)
    def close(self, which):
        self.pick(which).close()
        del self.leases[self.pick(which)]

    @rule(producer=a_stream, waiter=a_stream, times=st.integers(1, 5))
    def hand_off(self, producer, waiter, times):
        for _ in range(times):
            mark = self.mark(producer)
            with self.unless_full() as timeout:
                self.streams[waiter].wait_stream(self.streams[producer], timeout)
                self.look(mark, waiter)

    @rule(stream=a_stream)
    def pause_or_resume(self, stream):
        if stream in self.pauses:
            self.pauses.pop(stream).close()
        else:
            self.pauses[stream] = contextlib.ExitStack()
            self.pauses[stream].enter_context(sim.paused(self.streams[stream]))

    @rule(stream=a_stream, replace=st.booleans())
    def run(self, stream, replace):
        if self.needs[stream] & self.pauses.keys():
            is_held_up(self.streams[stream])  # Runs whatever can run.
            return
        finish(self.streams[stream])
        self.needs[stream] = {stream}
        if replace:
            self.streams[stream].close()
            self.streams[stream] = ag.Stream()

    @invariant()
    def stays_within_capacity(self):
        assert sim.usage().peak_event_ids <= self.pool.capacity, "too many IDs"

    @rule()
    def read_stats(self):
        """No invariant, since its queries move the simulator on."""
        stats = self.pool.stats()
        assert stats.leased == len(self.leases)
        assert 0 <= stats.pending <= stats.capacity - stats.leased - stats.idle

    def teardown(self):
        if not hasattr(self, "guards"):
            return
        with self.guards:
            for pause in self.pauses.values():
                pause.close()
            try:
                for stream in self.streams:
                    finish(stream)
                assert self.seen.to_numpy("uint8")[: self.waits].all(), "lost ordering"
                assert self.pool.stats().pending == 0
            except ag.AclTimeoutError:
                for stream in self.streams:
                    raw("aclrtDestroyStreamForce", stream.handle)
                raise
            finally:
                for guard in (*self.leases, *self.streams):
                    guard.close()

    def pick(self, which):
        return list(self.leases)[which % len(self.leases)]

    def mark(self, stream):
        at = next(self.records)
        self.marks[at : at + CELL].fill(1, stream=self.streams[stream])
        return at, set(self.needs[stream])

    def look(self, mark, stream):
        at, needs = mark
        self.needs[stream] |= needs
        cell = self.seen[self.waits : self.waits + CELL]
        cell.copy_from(self.marks[at : at + CELL], stream=self.streams[stream])
        self.waits += CELL

    @contextlib.contextmanager
    def unless_full(self, has_lease=False):
        """An event must come, unless leases or a paused stream may be holding them all."""
        if self.pauses or (len(self.leases) == self.pool.capacity and not has_lease):
            with contextlib.suppress(ag.EventsExhaustedError):
                yield 0
        else:
            yield TIMEOUT


def explore(examples):
    options = {"stateful_step_count": STEPS, "phases": [Phase.generate]}
    run_state_machine_as_test(
        Pooling, settings=settings(max_examples=examples, report_multiple_bugs=False, **options)
    )


def test_no_sequence_breaks_the_pool(configure, generation):
    explore(40)
    assert sim.violations() == []


@pytest.mark.skipif(IS_OLD_BUILD, reason="a stranded stream can only be destroyed by force")
@pytest.mark.parametrize(
    ("cann", "skipped", "symptom"),
    [
        (9, "quarantine", "too many IDs"),
        (8.1, "quarantine", "lost ordering|Gave up"),
        (8.1, "query of waits", "lost ordering|Gave up"),
        (8.1, "reset", "lost ordering"),
    ],
    indirect=["cann"],
)
def test_a_pool_that_skips_a_step_is_caught(monkeypatch, cann, skipped, symptom):
    protocols = internals.event_protocols
    sabotage = {
        "quarantine": (protocols.Protocol, "blocker", lambda *_, **__: None),
        "query of waits": (
            protocols.FlagProtocol,
            "query_waits",
            internals.FUNCTIONS["aclrtQueryEvent"],
        ),
        "reset": (protocols.FlagProtocol, "clear", lambda *_: 0),
    }
    if cann < 9:  # CANN 5 has such events too, but cannot destroy a stranded stream.
        monkeypatch.setattr(internals.event_pool, "ExProtocol", protocols.FlagProtocol)
    monkeypatch.setattr(*sabotage[skipped])
    with pytest.raises((AssertionError, ag.AclTimeoutError), match=symptom):
        explore(200)
    sim.clear_violations()
