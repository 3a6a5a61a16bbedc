"""Compare two AscendCL libraries on random sequences, and shrink each kind of difference."""

import argparse
import ctypes
import functools
import multiprocessing
import re
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from player import play
from random_sequences import generate

load = functools.cache(ctypes.CDLL)


def play_on(path, calls):
    return play(load(path), calls)


class Runtime:
    """A library, kept in processes of its own because two of them export the same names."""

    def __init__(self, path, jobs):
        self.play_on = functools.partial(play_on, path)
        self.workers = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"))
        self.known = {}

    def results(self, sequences):
        new = [calls for calls in map(tuple, sequences) if calls not in self.known]
        self.known |= zip(new, self.workers.map(self.play_on, new), strict=True)
        return [self.known[tuple(calls)] for calls in sequences]


def first_difference(calls, expected, found):
    """The first step that differs, and its kind: the function and both results. Else None."""
    for step, (call, wanted, got) in enumerate(zip(calls, expected, found, strict=False)):
        if wanted == "crash":  # There is no result to match.
            break
        if wanted != got:
            return step, (call.removeprefix("T:").partition("(")[0], wanted, got)
    return None


def makes_its_handles(calls):
    text = "; ".join(calls)
    return all(f"&{name}" in text for name in re.findall(r"[(,]([a-z]\d+)\b", text))


def shrink(calls, kind, reference, library):
    """Drop every call without which the same kind of difference remains."""
    for step in reversed(range(len(calls) - 1)):
        shorter = calls[:step] + calls[step + 1 :]
        if makes_its_handles(shorter):
            results = (runtime.results([shorter])[0] for runtime in (reference, library))
            if first_difference(shorter, *results) == (len(shorter) - 1, kind):
                calls = shorter
    return calls


def read_table(path):
    rows = (line.split("\t") for line in path.read_text().splitlines()[1:])
    return {tuple(calls.split("; ")): results.split("; ") for _, calls, results in rows}


def write_table(path, sequences, results):
    rows = zip(sequences.items(), results, strict=True)
    lines = (f"{name}\t{'; '.join(calls)}\t{'; '.join(codes)}\n" for (name, calls), codes in rows)
    path.write_text("id\tcalls\tresults\n" + "".join(lines))


def parse(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reference", help="path of the library that is taken to be right")
    parser.add_argument("library", help="path of the library to check")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=300, help="number of sequences")
    parser.add_argument("--jobs", type=int, default=2, help="processes for each library")
    parser.add_argument("--table", type=Path, help="keeps the reference's results between runs")
    parser.add_argument("--no-shrink", action="store_true")
    return parser.parse_args(arguments)


def main(arguments):
    options = parse(arguments)
    reference, library = (Runtime(at, options.jobs) for at in (options.reference, options.library))
    with reference.workers, library.workers:
        return compare(reference, library, options)


def compare(reference, library, options):
    sequences = dict(generate(options.seed, number) for number in range(options.count))
    if options.table and options.table.exists():
        reference.known = read_table(options.table)
    expected, found = (runtime.results(sequences.values()) for runtime in (reference, library))
    if options.table:
        write_table(options.table, sequences, expected)
    by_kind = defaultdict(list)
    for calls, *results in zip(sequences.values(), expected, found, strict=True):
        if difference := first_difference(calls, *results):
            step, kind = difference
            by_kind[kind].append(calls[: step + 1])
    for kind, examples in sorted(by_kind.items(), key=lambda item: -len(item[1])):
        calls = min(examples, key=len)
        calls = calls if options.no_shrink else shrink(calls, kind, reference, library)
        print("{} x {} gave {}, and the library {}:".format(len(examples), *kind))
        print(f"    {'; '.join(calls)}", flush=True)
    differing = sum(map(len, by_kind.values()))
    if crashes := sum(results[-1] == "crash" for results in expected):
        print(f"The reference crashed in {crashes} sequences, which were compared up to that call")
    print(f"{differing} of {options.count} sequences differ")
    return 1 if differing else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
