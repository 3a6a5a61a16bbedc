"""Tries every error path of a function, by failing each of its acquisitions in turn."""

from __future__ import annotations

import inspect
import itertools
import textwrap
import traceback
from collections.abc import Callable
from typing import NamedTuple

from acl_guard.analysis.leaks import Verdict
from acl_guard.arguments import whole_number
from acl_guard.errors import InputError, InputTypeError, LeakError
from acl_guard.ledger import own
from acl_guard.ledger.snapshot import merge
from acl_guard.report.escape import printable
from acl_guard.runtime import ledger, loader
from acl_guard.testing.faults import fail
from acl_guard.testing.gate import Gate, describe

_MOST_SHOWN = 10
_FOR_A_COROUTINE = "For a coroutine, pass `lambda: asyncio.run(main())`."


class ErrorPath(NamedTuple):
    """One call of the swept function."""

    after: int
    """How many acquisitions passed first. `fail(what, after)` takes the same path again."""
    function: str
    """The ACL function that was failed, or "" on the path where none was."""
    error: str
    """What the swept function raised, or "" if it returned."""


def sweep_failures(
    fn: Callable[[], object], what: str | None = None, code: int | None = None, *, limit: int = 1000
) -> list[ErrorPath]:
    """Call `fn` with its first acquisition failed, then its second, and so on until none fires.

    Raises one `LeakError` for all the paths that leak or misuse the runtime; else returns the
    paths that were failed. `fn` may raise anything after a failure. `what` and `code` are `fail`'s.
    """
    __tracebackhide__ = True
    check_callable(fn, "sweep_failures")
    fail(what, whole_number(limit, "limit="), code)
    loader.watch()
    start = ledger.open_gate()
    results = _sweep(fn, what, code, limit)
    if any(group.site.held for group in own.groups_within([start], lambda *_: True)):
        # A cache that filled on the way shifted the count, so some acquisitions were passed over.
        for path, verdict in _sweep(fn, what, code, limit).items():
            if path not in results or verdict.exit_code:
                results[path] = verdict
    paths = [path for path in results if path.function]
    if bad := {path: verdict for path, verdict in results.items() if verdict.exit_code}:
        leaks = merge(group for verdict in bad.values() for group in verdict.leaks)
        findings = [finding for verdict in bad.values() for finding in verdict.findings]
        raise LeakError(_describe(bad, len(results)), leaks, findings)
    if not paths:
        wanted = f"call or acquisition of {what}" if what else "acquisition"
        raise LeakError(f"incomplete: the function made no {wanted}, so no error path was tried.")
    return paths


def check_callable(fn: object, who: str) -> None:
    """Refuse what would do no work when it is called."""
    sorts = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
    if not callable(fn) or any(is_sort(fn) for is_sort in sorts):
        raise InputTypeError(
            f"{who} takes a plain function with no arguments, not {fn!r}. {_FOR_A_COROUTINE}"
        )


def run_once(fn: Callable[[], object]) -> None:
    """Call `fn`, and refuse one that only hands back its work, as `lambda: main()` can."""
    __tracebackhide__ = True
    work = fn()
    if inspect.iscoroutine(work) or inspect.isgenerator(work):
        work.close()
    elif not inspect.isasyncgen(work):
        return
    raise InputTypeError(f"The function returned {work!r} without running it. {_FOR_A_COROUTINE}")


def _sweep(
    fn: Callable[[], object], what: str | None, code: int | None, limit: int
) -> dict[ErrorPath, Verdict]:
    __tracebackhide__ = True
    results = {}
    for after in range(limit + 1):
        gate = Gate()
        try:
            path = _take_path(fn, what, after, code)
        except BaseException:
            gate.abandon()
            raise
        results[path] = gate.close()
        if not path.function:
            return results
    raise InputError(
        f"The function makes more than {limit:,} acquisitions. Sweep a smaller piece of it, "
        "name a kind, or raise limit=."
    )


def _take_path(
    fn: Callable[[], object], what: str | None, after: int, code: int | None
) -> ErrorPath:
    """Only the text of the error is kept, since its traceback would keep handles alive."""
    __tracebackhide__ = True
    raised = ""
    with fail(what, after, code) as fault:
        try:
            run_once(fn)
        except (Exception, SystemExit) as error:
            if not fault.fired:
                raise
            raised = traceback.format_exception_only(error)[0].splitlines()[0]
    return ErrorPath(after, fault.function, raised)


def _describe(bad: dict[ErrorPath, Verdict], total: int) -> str:
    lines = [f"{len(bad)} of {total} paths {'is' if len(bad) == 1 else 'are'} not clean"]
    for path, verdict in itertools.islice(bad.items(), _MOST_SHOWN):
        heading = f"With {path.function} failed (after={path.after})"
        outcome = f"raised {printable(path.error)[:200]}" if path.error else "returned"
        lines += ["", f"{heading if path.function else 'With no failure'}, it {outcome}"]
        lines.append(textwrap.indent(describe(verdict), "  "))
    if len(bad) > _MOST_SHOWN:
        lines += ["", f"... and {len(bad) - _MOST_SHOWN:,} more"]
    return "\n".join(lines)
