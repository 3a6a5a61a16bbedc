"""What a leak gate costs, beside an empty pytest test, with few and with many older handles."""

import contextlib
import io
import os
import statistics
import sys
import tempfile
import time
import timeit
from pathlib import Path

import pytest

import acl_guard as ag

TESTS, ROUNDS, OLDER = 3000, 5, 1_000_000
TARGET_SHARE, TARGET_GROWTH = 0.1, 1.25


class Alternate:
    """Times each test, with the plugin's gates on for every other batch: drift then cancels."""

    BATCH = 50

    def __init__(self):
        self.seconds = {True: [], False: []}

    def pytest_runtestloop(self, session):
        plugins = session.config.pluginmanager
        gating = plugins.get_plugin("acl_guard.gating")
        items, run = [*session.items, None], session.config.hook.pytest_runtest_protocol
        for first in range(0, TESTS, self.BATCH):
            started = time.process_time()
            for at in range(first, first + self.BATCH):
                run(item=items[at], nextitem=items[at + 1])
            is_gated = plugins.is_registered(gating)
            self.seconds[is_gated].append((time.process_time() - started) / self.BATCH)
            plugins.unregister(gating) if is_gated else plugins.register(gating)
        return True


def pytest_seconds(folder):
    """An empty test with no other plugin installed, and what `--acl-leaks` adds to it."""
    timer = Alternate()
    options = ["-q", "-pacl_guard.testing.plugin", "--acl-leaks", "--rootdir", folder, folder]
    with contextlib.redirect_stdout(io.StringIO()) as output:
        if pytest.main(options, plugins=[timer]):
            sys.exit(output.getvalue())
    empty = statistics.median(timer.seconds[False])
    return empty, statistics.median(timer.seconds[True]) - empty


def gate_seconds():
    def gate():
        with ag.no_leaks():
            pass

    return min(timeit.repeat(gate, timer=time.process_time, number=5000, repeat=ROUNDS)) / 5000


def measure(folder, older):
    (empty, added), gate = pytest_seconds(folder), gate_seconds()
    print(f"{older:>13,}{empty * 1e6:10.0f} us{gate / empty:12.3f}{added / empty:14.3f}")
    return gate, max(gate, added) / empty


def main():
    os.environ.update(ACL_GUARD_RUNTIME="sim", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    print(f"Shares of an empty test. Target: under {TARGET_SHARE}, however many handles are alive")
    print(f"{'older handles':>13}{'empty test':>13}{'no_leaks':>12}{'--acl-leaks':>14}")
    with tempfile.TemporaryDirectory() as folder, ag.Device(0):
        import acl

        source = "".join(f"def test_{at}(): pass\n" for at in range(TESTS))
        Path(folder, "test_empty.py").write_text(source)
        few, few_share = measure(folder, 0)
        handles = [acl.create_data_buffer(0, 0) for _ in range(OLDER)]
        many, many_share = measure(folder, len(ag.snapshot()))
        for handle in handles:
            acl.destroy_data_buffer(handle)
    print(f"With {OLDER:,} handles, no_leaks costs {many / few:.2f}x (target: 1x, give or take)")
    return max(few_share, many_share) > TARGET_SHARE or many / few > TARGET_GROWTH


if __name__ == "__main__":
    sys.exit(main())
