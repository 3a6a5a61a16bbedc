"""Merges equal sites across the processes of a job, and names those that differ."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from acl_guard.analysis.leaks import Growth
from acl_guard.ledger.model import Finding, Group, Process, Site, in_bytes
from acl_guard.ledger.snapshot import Snapshot


@dataclass(frozen=True)
class Spread:
    """How much each process has from one site, in bytes or handles."""

    site: Site
    amounts: dict[Process, int]
    in_bytes: bool

    @property
    def typical(self) -> int:
        """The median."""
        return sorted(self.amounts.values())[(len(self.amounts) - 1) // 2]

    @property
    def outliers(self) -> list[Process]:
        """The few that hold far more than the rest, largest first."""
        bar = 2 * self.typical + (2**20 if self.in_bytes else 8)
        above = [process for process, held in self.amounts.items() if held > bar]
        few = len(above) <= max(len(self.amounts) // 4, 1)
        return sorted(above, key=lambda process: -self.amounts[process]) if few else []


def common(site: Site) -> Site:
    """What a site has in common with the same line on another rank, which has another device."""
    return Site(site.kind, site.stack, None, site.function, "", site.held, site.indirect)


def by_site(growth: Iterable[Growth]) -> list[list[Growth]]:
    """Merge the growth of equal sites on different ranks, keeping the order."""
    merged = defaultdict(list)
    for one in growth:
        merged[common(one.group.site)].append(one)
    return list(merged.values())


def spreads(snapshots: Sequence[Snapshot]) -> dict[Site, Spread]:
    """Every site of the job. Each rank counts at each site, with 0 if it has nothing from there.

    A process that exited has given back what it could, so it compares with nothing.
    """
    running = [s for s in snapshots if s.has_activity and s.process.state != "exited"]
    ranked = [snapshot for snapshot in running if snapshot.process.rank is not None]
    peers = ranked or running
    totals: dict[Site, tuple[list[int], list[int]]] = {}
    for n, snapshot in enumerate(peers):
        for group in snapshot.by_site():
            site = common(group.site)
            if site not in totals:
                totals[site] = [0] * len(peers), [0] * len(peers)
            counts, nbytes = totals[site]
            counts[n] += group.count
            nbytes[n] += group.bytes
    processes = [snapshot.process for snapshot in peers]
    found = {}
    for site, (counts, nbytes) in totals.items():
        has_size = in_bytes(site.kind, max(nbytes))
        amounts = dict(zip(processes, nbytes if has_size else counts, strict=True))
        found[site] = Spread(site, amounts, has_size)
    return found


def name(process: Process) -> str:
    """Such as `rank 2 (pid 4121 on node7)`."""
    where = f"pid {process.pid} on {process.host}"
    attempt = f", attempt {process.attempt}" if process.attempt else ""
    return where if process.rank is None else f"rank {process.rank} ({where}{attempt})"


def names(processes: Iterable[Process]) -> str:
    """As `numbers`, but a single process is named in full."""
    processes = list(processes)
    return name(processes[0]) if len(processes) == 1 else numbers(processes)


def numbers(owners: Sequence[Process | Group | Finding], most: int = 8) -> str:
    """Such as `ranks 0-3, 7` or `pids 81, 95`."""
    ranked = all(owner.rank is not None for owner in owners)
    distinct = sorted({(owner.rank or 0) if ranked else owner.pid for owner in owners})
    runs: list[list[int]] = []
    for number in distinct:
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    words = [str(first) if first == last else f"{first}-{last}" for first, last in runs]
    more = f" and {sum(b - a + 1 for a, b in runs[most:])} more" if runs[most:] else ""
    noun = ("rank" if ranked else "pid") + "s" * (len(distinct) > 1)
    return f"{noun} {', '.join(words[:most])}{more}"
