"""What a preflight found: one `Check` a line, and the `Report` that holds them."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from acl_guard.report.escape import printable

Verdict = Literal["ready", "unknown", "wait", "blocked"]

# A known obstacle outranks an input that could not be read.
_BEST_FIRST: tuple[Verdict, ...] = ("ready", "unknown", "wait", "blocked")


@dataclass(frozen=True, slots=True)
class Check:
    """The outcome of one check. Warnings never change a verdict."""

    name: str
    verdict: Verdict
    message: str
    remedy: str = ""
    warnings: tuple[str, ...] = ()

    def __str__(self) -> str:
        sentences = [self.message, self.remedy, *(f"Warning: {text}" for text in self.warnings)]
        text = " ".join(sentence.removesuffix(".") + "." for sentence in sentences if sentence)
        return printable(f"{self.verdict:<8}{self.name}: {text}")


@dataclass(frozen=True, slots=True)
class Report:
    """Every check of the last round. It is true only when the job may start."""

    checks: tuple[Check, ...]
    waited: float = 0.0
    """Seconds from the start of the first round to the end of the last."""

    @property
    def verdict(self) -> Verdict:
        """The first of `blocked`, `wait`, `unknown` and `ready` that any check gave."""
        return worst(check.verdict for check in self.checks)

    def to_json(self) -> dict[str, Any]:
        """The report as `acl-guard preflight --json` prints it."""
        checks = [dataclasses.asdict(check) for check in self.checks]
        return {"verdict": self.verdict, "waited": round(self.waited, 3), "checks": checks}

    def __bool__(self) -> bool:
        return self.verdict == "ready"

    def __str__(self) -> str:
        return "\n".join(map(str, self.checks))


@dataclass(frozen=True, slots=True)
class Observation:
    """One fact that bears on a check which weighs several."""

    verdict: Verdict
    text: str
    remedy: str = ""


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """The verdict that stands when all of these apply."""
    return max(verdicts, key=_BEST_FIRST.index, default="ready")


def weigh(
    name: str, observations: Iterable[Observation], all_well: str, warnings: Iterable[str] = ()
) -> Check:
    """Make one check, with the worst obstacle first. An observation that is `ready` only warns."""
    facts = sorted(dict.fromkeys(observations), key=lambda fact: -_BEST_FIRST.index(fact.verdict))
    obstacles = [fact for fact in facts if fact.verdict != "ready"]
    cautions = [fact.text for fact in facts if fact.verdict == "ready"]
    notes = tuple(dict.fromkeys([*cautions, *warnings]))
    if not obstacles:
        return Check(name, "ready", all_well, warnings=notes)
    message = some([fact.text for fact in obstacles], 8, "; ")
    return Check(name, obstacles[0].verdict, message, obstacles[0].remedy, notes)


def some(items: Sequence[object], most: int = 8, separator: str = ", ") -> str:
    """List the first few items, and count the rest."""
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return separator.join(map(str, items[:most])) + rest


def counted(number: int, noun: str) -> str:
    """Write `1 rank` or `2,048 ranks`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
