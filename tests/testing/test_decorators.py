"""`no_leaks`, `keep` and `label` round functions of every sort."""

import asyncio
import functools
import inspect
from concurrent.futures import ThreadPoolExecutor

import pytest

import acl_guard as ag


def function(act):
    def run():
        act()
        return "result"

    return run, lambda run: run()


def coroutine(act):
    async def run():
        await asyncio.sleep(0)
        act()
        return "result"

    return run, lambda run: asyncio.run(run())


def hidden_coroutine(act):
    run, call = coroutine(act)
    return functools.wraps(run)(lambda: run()), call


def generator(act):
    def run():
        yield
        act()
        yield "result"

    return run, lambda run: list(run())[-1]


def async_generator(act):
    async def run():
        yield
        await asyncio.sleep(0)
        act()
        yield "result"

    async def consume(run):
        return [item async for item in run()][-1]

    return run, lambda run: asyncio.run(consume(run))


every_sort = pytest.mark.parametrize(
    "sort", [function, coroutine, hidden_coroutine, generator, async_generator]
)


def tags():
    return {g.bytes: (g.label, g.site.held) for g in ag.snapshot().by_site() if g.bytes % 1000 == 1}


def sizes(caught):
    return [group.bytes for group in caught.value.leaks]


@pytest.mark.any_runtime
@every_sort
def test_a_gate_covers_the_whole_call_and_keeps_its_result(sort, leak):
    run, call = sort(leak)
    with pytest.raises(ag.LeakError) as caught:
        call(ag.no_leaks(run))
    assert sizes(caught) == [64]
    run, call = sort(lambda: leak().close())
    gated = ag.no_leaks(strict=True)(run)
    assert call(gated) == "result"
    for ask in (inspect.iscoroutinefunction, inspect.isasyncgenfunction, inspect.signature):
        assert ask(gated) == ask(run)


@pytest.mark.any_runtime
@every_sort
def test_a_call_that_fails_keeps_its_own_error(sort, leak):
    run, call = sort(lambda: leak().no_such_thing)
    with pytest.raises(AttributeError):
        call(ag.no_leaks(run))


@every_sort
def test_keep_and_label_cover_the_whole_call_and_no_more(sort, leak, leak_raw):
    run, call = sort(lambda: (leak(1001), leak_raw(2001)))
    assert call(ag.label("step")(ag.keep("cache")(run))) == "result"
    leak(3001), leak_raw(4001)
    tagged, plain = ("step", "cache"), ("", "")
    assert tags() == {1001: tagged, 2001: tagged, 3001: plain, 4001: plain}


@pytest.mark.any_runtime
def test_methods_of_every_sort(leak):
    class Model:
        @ag.no_leaks
        def plain(self):
            leak()

        @ag.no_leaks
        @classmethod
        def of_class(cls):
            leak()

        @ag.no_leaks()
        @staticmethod
        def static():
            leak()

    for method in (Model().plain, Model.of_class, Model().static):
        with pytest.raises(ag.LeakError):
            method()


@pytest.mark.parametrize("decorator", [ag.no_leaks, ag.keep("cache")])
@pytest.mark.parametrize("target", [dict, property(len), "text"])
def test_what_is_not_a_function_is_refused(decorator, target):
    with pytest.raises(TypeError, match="function or a method"):
        decorator(target)


@pytest.mark.parametrize("tagging", [ag.keep, ag.label])
@pytest.mark.parametrize("text", ["", " ", None, len])
def test_a_tag_needs_text(tagging, text):
    with pytest.raises(ag.InputError):
        tagging(text)


@pytest.mark.any_runtime
def test_a_generator_does_not_answer_for_its_consumer(leak):
    def allocate(size):
        with ThreadPoolExecutor(1) as pool:  # Outside every scope, and from one call site.
            pool.submit(leak, size).result()

    @ag.no_leaks
    def batches():
        with ag.label("inside"):
            for _ in range(2):
                yield
                allocate(4)

    with pytest.raises(ag.LeakError) as caught:  # noqa: PT012
        for size, _ in zip((1001, 2001, 0), batches(), strict=False):
            allocate(100)
            buffer = leak(size)
            assert tags() == {size: ("", "")}
            buffer.close()
    assert sizes(caught) == [8]


@pytest.mark.any_runtime
def test_a_generator_that_keeps_does_not_excuse_its_consumer(leak):
    @ag.keep("cache")
    def batches():
        while True:
            yield leak(8)

    steps = batches()
    next(steps)
    with pytest.raises(ag.LeakError) as caught, ag.no_leaks():  # noqa: PT012
        next(steps)
        leak(16)
    assert sizes(caught) == [16]


@pytest.mark.any_runtime
def test_a_generator_takes_values_and_errors_and_is_judged_when_closed_early(leak):
    @ag.no_leaks
    def echo():
        try:
            yield (yield)
        except KeyError:
            yield leak()

    steps = echo()
    next(steps)
    assert steps.send("sent") == "sent"
    assert steps.throw(KeyError()).nbytes == 64
    with pytest.raises(ag.LeakError):
        steps.close()


@pytest.mark.any_runtime
def test_a_generator_may_yield_a_view_that_its_consumer_drops(device):
    @ag.no_leaks
    def views():
        with ag.HostBuffer(8) as host:
            yield host.array()

    assert list(map(len, views())) == [8]


@pytest.mark.any_runtime
def test_an_unfinished_async_generator_is_closed_with_its_loop(device, caplog):
    @ag.no_leaks
    async def batches():
        with ag.Stream() as stream:
            try:
                yield stream
            finally:
                await asyncio.sleep(0)

    async def start(steps):
        return [await anext(each) for each in steps]

    steps = [batches() for _ in range(8)]
    assert all(stream.closed for stream in asyncio.run(start(steps)))
    assert caplog.records == []


def test_decorated_coroutines_are_told_apart_even_in_pyacl_calls(leak_raw):
    async def work(size):
        await asyncio.sleep(0)
        if size:
            leak_raw(size)
        await asyncio.sleep(0)

    async def main():
        gated, kept = ag.no_leaks(work), ag.no_leaks(ag.keep("cache")(work))
        return await asyncio.gather(gated(8), gated(16), gated(0), kept(4), return_exceptions=True)

    first, second, *others = asyncio.run(main())
    assert [g.bytes for g in first.leaks + second.leaks] == [8, 16]
    assert others == [None, None]


@pytest.mark.any_runtime
def test_a_cancelled_coroutine_stays_cancelled(leak):
    @ag.no_leaks
    async def work():
        leak()
        await asyncio.Event().wait()

    with pytest.raises(asyncio.TimeoutError):
        asyncio.run(asyncio.wait_for(work(), 0.001))
