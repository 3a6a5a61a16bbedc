"""The wait graph: follows whatever is stuck to the thing that holds it up.

Stream dumps, the live view and chains of ranks all end up here. A node is anything hashable.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

Node = TypeVar("Node", bound=Hashable)
Origin = TypeVar("Origin")


@dataclass(frozen=True)
class Trail(Generic[Node]):
    """Where waiting leads. Either `paths` or `cycle` is empty."""

    paths: tuple[tuple[Node, ...], ...]
    """From the start to each node that waits for no other, shortest first."""
    cycle: tuple[Node, ...] = ()
    """Nodes that each wait for the next, and the last for the first."""
    approach: tuple[Node, ...] = ()
    """The nodes from the start up to the cycle."""


@dataclass(frozen=True, eq=False)
class Task(Generic[Origin]):
    """One entry of a stream's queue. A wait passes once any record of one of its `signals` runs."""

    kind: Literal["work", "record", "wait"]
    signals: tuple[Hashable, ...]
    origin: Origin
    """Whatever the caller needs to describe the task."""


def follow(start: Node, waits_for: Callable[[Node], Iterable[Node]]) -> Trail[Node]:
    """Walk from `start`. A cycle is reported only when there is no way out of it."""
    came_from = {start: start}
    first_choice: dict[Node, Node] = {}
    ends = []
    frontier = deque([start])
    while frontier:
        node = frontier.popleft()
        for other in waits_for(node):
            first_choice.setdefault(node, other)
            if other not in came_from:
                came_from[other] = node
                frontier.append(other)
        if node not in first_choice:
            ends.append(node)
    if ends:
        return Trail(tuple(_path_to(end, came_from) for end in ends))
    walked: dict[Node, int] = {}
    node = start
    while node not in walked:
        walked[node] = len(walked)
        node = first_choice[node]
    nodes = tuple(walked)
    return Trail((), cycle=nodes[walked[node] :], approach=nodes[: walked[node]])


class Queues(Generic[Node, Origin]):
    """The tasks that have not run yet, for each stream. The first of each is the one it is on."""

    def __init__(self, pending: Mapping[Node, Sequence[Task[Origin]]]) -> None:
        self.pending = {stream: tasks for stream, tasks in pending.items() if tasks}
        self._records: dict[Hashable, dict[Node, Task[Origin]]] = defaultdict(dict)
        for stream, tasks in self.pending.items():
            for task in tasks:
                for signal in task.signals if task.kind == "record" else ():
                    self._records[signal].setdefault(stream, task)

    def head(self, stream: Node) -> Task[Origin]:
        """The task that `stream` is on."""
        return self.pending[stream][0]

    def awaited(self, stream: Node) -> dict[Node, Task[Origin]]:
        """The queued records that would let `stream` go on, by the stream that holds each."""
        head = self.head(stream)
        signals = head.signals if head.kind == "wait" else ()
        return {
            holder: record
            for signal in signals
            for holder, record in self._records.get(signal, {}).items()
        }

    def trace(self, stream: Node) -> Trail[Node]:
        """Follow the waits of a stream that has pending tasks."""
        return follow(stream, self.awaited)

    def settled(self) -> Queues[Node, Origin]:
        """What would be left if every task that can run did run."""
        left = {stream: deque(tasks) for stream, tasks in self.pending.items()}
        raised: set[Hashable] = set()
        sleepers: dict[Hashable, list[Node]] = defaultdict(list)
        runnable = list(left)
        while runnable:
            stream = runnable.pop()
            tasks = left[stream]
            while tasks and not (tasks[0].kind == "wait" and raised.isdisjoint(tasks[0].signals)):
                task = tasks.popleft()
                for signal in task.signals if task.kind == "record" else ():
                    raised.add(signal)
                    runnable += sleepers.pop(signal, ())
            for signal in tasks[0].signals if tasks else ():
                sleepers[signal].append(stream)
        return Queues({stream: list(tasks) for stream, tasks in left.items()})


def _path_to(node: Node, came_from: Mapping[Node, Node]) -> tuple[Node, ...]:
    path = [node]
    while came_from[path[-1]] != path[-1]:
        path.append(came_from[path[-1]])
    return tuple(reversed(path))
