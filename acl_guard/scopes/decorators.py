"""Puts a block round each call of a function of any sort, from its first step to its last."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import types
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any, Protocol, TypeVar, cast

import wrapt

from acl_guard.errors import InputTypeError

_Function = TypeVar("_Function")


class _Suspends(Protocol):
    def suspend(self) -> None: ...
    def resume(self) -> None: ...


_OnePass = Callable[[], contextlib.AbstractContextManager[tuple[_Suspends, _Suspends]]]
"""Opens the block, and gives what to suspend at an `await`, and what at a `yield`."""


def decorate(function: _Function, one_pass: _OnePass) -> _Function:
    """`function`, inside the block. What runs while it awaits or has yielded is outside."""
    inner: Any = getattr(function, "__func__", function)
    if inspect.isclass(inner) or not callable(inner):
        raise InputTypeError(f"Only a function or a method can be decorated, not {function!r}.")
    runners: dict[Any, Any] = {
        inspect.iscoroutinefunction: _run_coroutine,
        inspect.isgeneratorfunction: _run_generator,
        inspect.isasyncgenfunction: _run_async_generator,
    }
    run = next((run for is_sort, run in runners.items() if is_sort(inner)), _run_function)

    def wrapper(wrapped: Any, _: object, args: Any, kwargs: Any) -> Any:
        __tracebackhide__ = True
        return run(functools.partial(wrapped, *args, **kwargs), one_pass)

    return cast(_Function, wrapt.decorator(wrapper)(cast(Any, function)))


def _run_function(call: Callable[[], Any], one_pass: _OnePass) -> Any:
    __tracebackhide__ = True
    with contextlib.ExitStack() as stack:
        _, at_yield = suspends = stack.enter_context(one_pass())
        result = call()
        if not inspect.iscoroutine(result):
            return result
        # Another decorator, or an `async def __call__`, hid that the work is still to come.
        at_yield.suspend()
        rest = stack.pop_all()

    @contextlib.contextmanager
    def same_pass() -> Generator[tuple[_Suspends, _Suspends]]:
        with rest:
            at_yield.resume()
            yield suspends

    return _run_coroutine(lambda: result, same_pass)


async def _run_coroutine(call: Callable[[], Any], one_pass: _OnePass) -> Any:
    __tracebackhide__ = True
    with one_pass() as (at_await, _):
        return await _drive(call(), at_await)


def _run_generator(call: Callable[[], Any], one_pass: _OnePass) -> Generator[Any, Any, Any]:
    __tracebackhide__ = True
    with one_pass() as (_, at_yield), contextlib.suppress(GeneratorExit):
        return (yield from _drive(call(), at_yield))


async def _run_async_generator(
    call: Callable[[], Any], one_pass: _OnePass
) -> AsyncGenerator[Any, Any]:
    __tracebackhide__ = True
    with one_pass() as (at_await, at_yield), contextlib.suppress(GeneratorExit, StopAsyncIteration):
        steps = call()
        step = _first_step(steps)
        while True:
            item = [await _drive(step, at_await)]
            at_yield.suspend()
            try:
                step = steps.asend((yield item.pop()))
            except BaseException as error:  # noqa: BLE001 (Thrown on into the generator.)
                step = steps.athrow(error)
            finally:
                at_yield.resume()


def _first_step(steps: AsyncGenerator[Any, Any]) -> Any:
    """Hide the generator from the event loop, which would close it behind its wrapper's back."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, None)
    try:
        return steps.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)


@types.coroutine
def _drive(steps: Any, block: _Suspends) -> Generator[Any, Any, Any]:
    """Like `yield from steps`, with the block suspended between the steps."""
    __tracebackhide__ = True
    resume, sent = steps.send, None
    while True:
        try:
            # In a list, so that the item is not kept alive here while the consumer has it.
            item = [resume(sent)]
        except StopIteration as stop:
            return stop.value
        finally:
            sent = None
        block.suspend()
        try:
            resume, sent = steps.send, (yield item.pop())
        except BaseException as error:  # noqa: BLE001 (Thrown on into the generator.)
            resume, sent = steps.throw, error
        finally:
            block.resume()
