"""A short, seeded mutation run over every reader, through the commands that users give files to.

FUZZ_SEED and FUZZ_RUNS make it a different or a longer one.
"""

import contextlib
import json
import os
import random
import re
import sqlite3

import pytest
import vendor_lines as lines
from cluster_dumps import FORMS, device_info, pod, ring
from ledgers import files_of_a_busy_process, places_in_use, remove, save
from rank_tables import SCHEMAS, rank_table
from recordings import as_snapshot
from soak_data import MIB, full_state, record, site

from acl_guard.cli import main

RUNS = int(os.environ.get("FUZZ_RUNS", "300"))
NUMBERS = [b"", b"0", b"-1", b"61", b"4294967296", b"1e999", b"9" * 5000, "٣".encode(), b"NaN"]
WORDS = [b"\0" * 8, b"\xff" * 8, b"\xff\xff\xff\x7f", b"\1\0\0\0", b"\x1b[2J", b"\xed\xa0\x80"]
SCRAPS = [*WORDS, b"\n", b"\r", b'"', b"[" * 2000, b"{", b": ", b"null", b"&a", b"*a", b"\\ud800"]

LOG = [
    *lines.started(),
    lines.error(lines.NO_STREAMS, 2),
    lines.error(lines.NO_MEMORY, 3, pid=42),
    lines.error(lines.NOTIFY_TIMEOUT, 4, pid=43),
    *lines.torch_error(207008, 5),
    "EL0004: [PID: 41] 2026-05-06-10:00:05.000.000 Failed to allocate memory.",
    lines.entry(lines.KERNEL),
]
DUMP = [
    lines.wait_timeout(3),
    *lines.stream_block(3, 5, 7, {4: "record 1", 5: "wait 1", 6: "record 2"}),
    *lines.stream_block(2, 0, 2, {0: "wait 2", 1: "record 1"}),
]
COMPILE = [
    "Compile process detail:Thread Id:7|Op Id:1|Op Type:Conv|get gil lock",
    "Compile process status. ThreadId:7|Total task cout:3|Finished task cout:1|Waiting task cout:2",
    "[INFO][pid:4][dog.c:1](tid:5) watchdog timeout, dogId 65584, timeout : 3s",
]
BACKTRACE = [
    "crash reason:11",
    "#0  0x0000ffff00000000 in ioctl () from /lib/libc.so",
    "#1  0x0000ffff00000001 in aclrtSynchronizeStream () from /opt/Ascend/libruntime.so",
    "#2  <signal handler called>",
]
CLUSTER = [device_info(levels={1: "SeparateNPU"}), ring(rank_table()), pod(chips="Ascend910-1")]
RESET = {"RankList": [{"RankId": 1, "Status": "fault", "Policy": "reset"}], "UpdateTime": 5}

TEXTS = {
    "log": (["doctor"], ["\n".join(LOG)]),
    "trace": (["doctor"], ["\n".join(trace) for trace in (DUMP, COMPILE, BACKTRACE)]),
    "cluster": (["preflight", "--cluster"], [form(CLUSTER) for form in FORMS.values()]),
    "rank-table": (["preflight", "--rank-table"], [json.dumps(rank_table(s)) for s in SCHEMAS]),
    "reset": (["preflight", "--reset-config"], [json.dumps(RESET)]),
}


@pytest.fixture
def dice():
    return random.Random(os.environ.get("FUZZ_SEED", "0"))


@pytest.fixture
def command(capsys):
    """Run a command, which must end with one of its exit codes and print only plain text."""
    codes = []

    def run(*words):
        codes.append(main(list(map(str, words))))
        out, err = capsys.readouterr()
        assert codes[-1] in range(4)
        assert (out + err).replace("\n", "").isprintable()
        assert err or (out and codes[-1] != 2)
        if "--json" in words and codes[-1] != 2:
            json.loads(out, parse_constant=pytest.fail)

    yield run
    assert sum(code != 2 for code in codes) > len(codes) / 10, "Hardly a mutant got past the door."


def mutate_text(dice, data):
    for _ in range(dice.choice([1, 1, 2, 5])):
        start = dice.randrange(len(data) + 1)
        end, new = start + dice.choice([0, 1, 8, 80]), dice.choice(SCRAPS)
        style, numbers = dice.randrange(6), list(re.finditer(rb"\d+", data))
        if style < 2 and numbers:
            (start, end), new = dice.choice(numbers).span(), dice.choice(NUMBERS)
        elif style == 2:
            new = data[dice.randrange(len(data) + 1) :][: dice.randrange(200)]
        elif style == 3:
            end, new = dice.choice([end, len(data)]), b""
        data = data[:start] + new + data[end:]
    return data


def mutate_in_place(dice, data, places):
    data = bytearray(data)
    for at in dice.choices(places, k=dice.choice([1, 2, 8])):
        word = dice.choice([*WORDS, dice.randbytes(1), dice.randbytes(8)])[: len(data) - at]
        data[at : at + len(word)] = word
    return bytes(data)


@pytest.mark.parametrize("kind", TEXTS)
def test_text_parsers(kind, dice, command, tmp_path):
    words, seeds = TEXTS[kind]
    path = tmp_path / "input.txt"
    for _ in range(RUNS):
        path.write_bytes(mutate_text(dice, dice.choice(seeds).encode()))
        command(*words, path, *dice.choice([[], ["--json"]]))


def test_the_ledger_reader(dice, command, tmp_path, monkeypatch):
    files = [(data, places_in_use(data)) for data in files_of_a_busy_process(tmp_path)]
    monkeypatch.setenv("ACL_GUARD_DIR", str(tmp_path))
    pid, dump = 999_999_999, tmp_path / "dump.aclrec"
    commands = [["report", pid], ["report", pid, "--json"], ["doctor", pid], ["top"]]
    for _ in range(RUNS):
        path = save(tmp_path, *(mutate_in_place(dice, *file) for file in files), pid=pid)
        command(*dice.choice([*commands, ["dump", pid, "-o", dump]]))
        remove(path)


def mutate_a_cell(dice, path):
    """SQLite refuses most damage to its pages, so this gets further."""
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        tables = db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        (table,) = dice.choice(tables)
        rows = db.execute(f"SELECT rowid, * FROM {table}")
        if found := rows.fetchall():
            row, at = dice.choice(found), dice.randrange(1, len(rows.description))
            value = dice.choice([None, -1, 0, 2**62, 1e300, "", "[]", "{}", b""])
            if isinstance(row[at], bytes) and row[at] and dice.random() < 0.8:
                value = mutate_in_place(dice, row[at], range(len(row[at])))
            elif isinstance(row[at], str) and dice.random() < 0.8:
                value = mutate_text(dice, row[at].encode()).decode(errors="replace")
            column = rows.description[at][0]
            with contextlib.suppress(sqlite3.IntegrityError):
                db.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", (value, row[0]))


def test_the_recording_reader(dice, command, tmp_path):
    path = tmp_path / "input.aclrec"
    record(tmp_path / "soak.aclrec", {site(1): [n * MIB for n in range(1, 80)]})
    as_snapshot(full_state()).dump(tmp_path / "full.aclrec")
    seeds = [(tmp_path / name).read_bytes() for name in ("soak.aclrec", "full.aclrec")]
    for _ in range(RUNS):
        seed, in_cells = dice.choice(seeds), dice.random() < 0.7
        path.write_bytes(seed if in_cells else mutate_in_place(dice, seed, places_in_use(seed)))
        if in_cells:
            mutate_a_cell(dice, path)
        command(*dice.choice([["report"], ["report", "--json"], ["doctor"]]), path)
