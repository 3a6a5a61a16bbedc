"""The core's Python stacks, against `traceback.extract_stack`. Each version has its own frames."""

import asyncio
import itertools
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

import acl_guard as ag


class Probe:
    """Each call allocates a buffer, under a label of its own, and notes the true stack."""

    def __init__(self):
        self._numbers = itertools.count()
        self.buffers = []
        self.expected = {}

    def __call__(self):
        name = f"probe {next(self._numbers)}"
        with ag.label(name):
            buffer, frames = ag.DeviceBuffer(64), traceback.extract_stack()
        self.buffers.append(buffer)
        self.expected[name] = [(f.filename, f.lineno, f.name) for f in frames[::-1]]

    def check(self, count):
        found = {
            group.site.label: [(f.file, f.line, f.function) for f in group.site.stack]
            for group in ag.snapshot().by_site()
            if group.site.label in self.expected
        }
        assert len(found) == count
        assert found == self.expected


@pytest.fixture
def probe(device):
    """On a thread of its own, `probe.within(function)` has no frames of ours or of pytest's."""
    made = Probe()

    def within(*functions):
        def bound(function):
            with device.current():
                function()

        with ThreadPoolExecutor(len(functions)) as pool:
            list(pool.map(bound, functions))

    made.within = within
    yield made
    for buffer in made.buffers:
        buffer.close()


def run_source(source, filename, probe):
    exec(compile(source, filename, "exec"), {"probe": probe})


def test_functions_methods_comprehensions_and_long_expressions(probe):
    def work():
        class Body:
            probe()

            @property
            def value(self):
                return probe()

        [probe() for _ in range(2)]
        sorted([1], key=lambda _: probe())
        print(
            Body().value,
            probe(),
            end="",
        )
        try:
            raise ValueError
        except ValueError:
            probe()
        finally:
            probe()

    probe.within(work)
    probe.check(8)


def test_generators_and_coroutines(probe):
    def inner():
        yield probe()
        try:
            yield probe()
        except ValueError:
            yield probe()

    def outer():
        yield from inner()

    async def ticks():
        yield probe()

    async def task():
        await asyncio.sleep(0)
        async for _ in ticks():
            probe()

    async def tasks():
        await asyncio.gather(task(), task())

    def work():
        generator = outer()
        next(generator)
        next(generator)
        generator.throw(ValueError())
        asyncio.run(tasks())

    probe.within(work)
    probe.check(7)


def test_threads_at_once_and_deep_recursion(probe):
    together = threading.Barrier(5)

    def descend(depth):
        return descend(depth - 1) if depth else probe()

    def work():
        together.wait()
        for depth in range(60):
            descend(depth)

    probe.within(*[work] * 5)
    probe.check(300)


@pytest.mark.parametrize(
    "variant",
    [
        pytest.param(lambda n: ("probe()", f"<file {n}>"), id="files"),
        pytest.param(lambda n: ("\n" * n + "probe()", "<lines>"), id="lines"),
        pytest.param(lambda n: ("x = 1" + "\n" * (n + 1) + "probe()", "<gaps>"), id="gaps"),
        pytest.param(lambda n: (f"def f{n}(): probe()\nf{n}()", "<names>"), id="functions"),
        pytest.param(lambda n: ("x = 1\n" * n + "probe()", "<long>"), id="lengths"),
    ],
)
def test_short_lived_code_at_reused_addresses(probe, variant):
    def work():
        for number in range(300):
            run_source(*variant(number), probe)

    probe.within(work)
    probe.check(300)


def test_names_in_every_width_of_character(probe):
    def work():
        for file in ("café.py", "训练/模型.py", "🚀.py", "bad\udcff.py"):
            for function in ("größe", "前向", "𠀀"):
                run_source(f"def {function}(): probe()\n{function}()", file, probe)

    probe.within(work)
    probe.check(12)


def test_under_a_tracer_and_once_the_code_is_specialised(probe):
    def hot(wanted):
        return probe() if wanted else None

    def tracer(frame, event, argument):
        return tracer

    def work():
        for number in range(1, 3001):
            hot(number % 1000 == 0)
        before = sys.gettrace()
        sys.settrace(tracer)
        hot(True)
        sys.settrace(before)

    probe.within(work)
    probe.check(4)


def test_a_huge_name_is_cut_at_a_whole_character(probe):
    probe.within(lambda: run_source("probe()", "训" * 5000, probe))
    (site,) = (g.site for g in ag.snapshot().by_site() if g.site.label in probe.expected)
    assert set(site.stack[1].file) == {"训"}
    assert 300 < len(site.stack[1].file) < 400
