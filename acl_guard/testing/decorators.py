"""Gates round functions of every sort."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import AsyncGenerator, Generator, Iterator
from typing import Any, TypeVar, cast

import wrapt

from acl_guard.errors import InputTypeError
from acl_guard.testing.gate import Gate, conclude

_Function = TypeVar("_Function")


def gated(function: _Function, *, strict: bool) -> _Function:
    """`function`, with a gate round each call: from its first step to its last, if it has steps."""
    inner: Any = getattr(function, "__func__", function)
    if inspect.isclass(inner) or not callable(inner):
        raise InputTypeError(f"no_leaks decorates functions and methods, not {function!r}.")

    def call(wrapped: Any, _: object, args: Any, kwargs: Any) -> Any:
        with _gate(strict):
            return wrapped(*args, **kwargs)

    async def coroutine(wrapped: Any, _: object, args: Any, kwargs: Any) -> Any:
        with _gate(strict):
            return await wrapped(*args, **kwargs)

    def generator(wrapped: Any, _: object, args: Any, kwargs: Any) -> Generator[Any, Any, Any]:
        steps = wrapped(*args, **kwargs)
        with _gate(strict) as gate, contextlib.suppress(GeneratorExit):
            resume, sent = steps.send, None
            while True:
                try:
                    item = resume(sent)
                except StopIteration as stop:
                    return stop.value
                try:
                    with gate.suspended():
                        resume, sent = steps.send, (yield item)
                except BaseException as error:  # noqa: BLE001 (Thrown on into the generator.)
                    resume, sent = steps.throw, error

    async def stream(wrapped: Any, _: object, args: Any, kwargs: Any) -> AsyncGenerator[Any, Any]:
        steps = wrapped(*args, **kwargs)
        with _gate(strict) as gate, contextlib.suppress(GeneratorExit, StopAsyncIteration):
            resume, sent = steps.asend, None
            while True:
                item = await resume(sent)
                try:
                    with gate.suspended():
                        resume, sent = steps.asend, (yield item)
                except BaseException as error:  # noqa: BLE001 (Thrown on into the generator.)
                    resume, sent = steps.athrow, error

    wrappers: dict[Any, Any] = {
        inspect.iscoroutinefunction: coroutine,
        inspect.isgeneratorfunction: generator,
        inspect.isasyncgenfunction: stream,
    }
    wrapper = next((wrapper for is_sort, wrapper in wrappers.items() if is_sort(inner)), call)
    return cast(_Function, wrapt.decorator(wrapper)(cast(Any, function)))


@contextlib.contextmanager
def _gate(strict: bool) -> Iterator[Gate]:
    gate = Gate(strict=strict)
    try:
        yield gate
    except BaseException as error:
        conclude(gate, error)
        raise
    conclude(gate, None)
