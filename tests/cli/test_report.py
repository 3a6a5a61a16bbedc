import json
import re
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
from recordings import dump
from soak_data import GIB, HOSTILE, MIB, hostile_job, process, record, site, state

from acl_guard.cli import main

N = np.arange(60)


@pytest.fixture
def report(capsys):
    def report(*words):
        code = main(["report", *map(str, words)])
        out, err = capsys.readouterr()
        return code, json.loads(out) if "--json" in words and code != 2 else out + err

    return report


def write_job(folder, count=4, leaking=(2,)):
    folder.mkdir()
    for rank in range(count):
        leak = MIB * np.maximum(N - 30, 0) * (rank in leaking)
        series = {site(10): GIB + 0 * N, site(20): leak, site(30): MIB * (N % 7)}
        record(folder / f"{rank}.aclrec", series, owner=process(rank))
    return folder


@pytest.fixture
def job(tmp_path):
    return write_job(tmp_path / "job")


def test_the_text_names_the_rank_line_onset_and_time_left(report, job):
    code, text = report(job)
    assert code == 1
    assert "grows by 60.0 MiB an hour (102.4 KiB a step) in rank 2 (pid 4002 on node-a)" in text
    assert "(step 300, 30.0 min into the run)" in text
    assert "reaches the device's limit of 64.0 GiB in 44.8 days" in text
    assert "does not grow in the other 3 ranks" in text
    assert "train.py:20" in text


def test_json_has_the_public_keys(report, job):
    _, document = report(job, "--json")
    assert (document["verdict"], document["leaks"], document["findings"]) == ("growth", [], [])
    (found,) = document["growth"]
    assert (found["kind"], found["count"], found["bytes"]) == ("device_memory", 29, 29 * MIB)
    assert (found["pid"], found["rank"], found["stack"][0]["line"]) == (4002, 2, 20)
    assert found["rate_per_hour"] == pytest.approx(60 * MIB)
    odd = {s["stack"][0]["line"]: [o["rank"] for o in s["outliers"]] for s in document["sites"]}
    assert odd == {10: [], 20: [2], 30: []}


def test_a_steady_job_is_clean(report, tmp_path):
    code, document = report(write_job(tmp_path / "job", leaking=()), "--json")
    assert (code, document["verdict"]) == (0, "clean")


def test_many_ranks_merge_into_one_paragraph(tmp_path):
    job = write_job(tmp_path / "job", 64, leaking=range(8, 40))
    command = [sys.executable, "-m", "acl_guard", "report", job]
    text = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    assert text.count(" grows by ") == 1
    assert "also grows in ranks 9-39" in text
    assert text.startswith("acl-guard: growth: 1 call site growing")


def test_a_line_that_leaks_on_every_rank_is_listed_once(report, tmp_path):
    for rank in range(12):
        leak = {site(5)._replace(device=rank % 8): MIB * (3 if rank == 4 else 1)}
        dump(state(leak, owner=process(rank, "exited")), tmp_path / f"{rank}.aclrec")
    _, text = report(tmp_path)
    assert text.count("train.py:5 ") == 1
    assert "3.0 MiB of device memory in 3 blocks on device 4 in rank 4" in text
    assert "also in ranks 0-3, 5-11: 11.0 MiB of device memory in 11 blocks in all" in text


@pytest.mark.parametrize("command", ["report", "top", "dump", "metrics"])
def test_help_loads_nothing_heavy(command):
    words = [sys.executable, "-X", "importtime", "-m", "acl_guard", command, "-h"]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    assert not re.search(r"\| +(numpy|rich|plotly|prometheus_client)$", done.stderr, re.MULTILINE)


def test_a_process_that_is_named_twice_counts_once(report, job):
    dump(state({site(20): GIB}, time.time(), process(2)), job / "dump")
    _, document = report(job, job / "2.aclrec", "--json")
    assert len(document["growth"]) == 1
    assert [group["bytes"] for group in document["held"] if group["rank"] == 2] == [GIB]


def test_dumps_are_incomplete_but_show_the_rank_that_differs(report, tmp_path):
    for rank in range(4):
        held = {site(1): GIB * (9 if rank == 3 else 1)}
        dump(state(held, owner=process(rank)), tmp_path / f"{rank}.db")
    code, text = report(tmp_path)
    assert code == 3
    assert re.search(
        r"held by rank 3 .* 9.0 GiB against a median of 1.0 GiB", " ".join(text.split())
    )


def test_a_damaged_file_is_refused_alone_and_a_gap_in_a_folder(report, job):
    path = job / "2.aclrec"
    path.write_bytes(path.read_bytes()[:5000])
    (job / "notes.txt").write_text("not a recording, and not named like one")
    for source, expected in ((path, 2), (job, 3)):
        code, text = report(source)
        assert code == expected
        assert "2.aclrec is truncated" in " ".join(text.split())
        assert "notes.txt" not in text


@pytest.mark.parametrize(
    ("fields", "age", "verdict"),
    [
        ({}, 0, "clean"),
        ({}, 3600, "incomplete"),
        ({"host": socket.gethostname(), "pid": 2**22 + 1}, 0, "incomplete"),
    ],
)
def test_a_recording_that_just_stops_is_not_clean(report, tmp_path, fields, age, verdict):
    start = time.time() - 59 * 60 - age
    record(tmp_path / "r", {site(1): MIB + 0 * N}, owner=process(**fields), last=False, start=start)
    assert report(tmp_path / "r", "--json")[1]["verdict"] == verdict


def test_since_a_duration(report, job):
    _, document = report(job, "--since", "14m", "--json")
    assert [(g["rank"], g["bytes"]) for g in document["diff"]] == [(2, 14 * MIB)]
    assert "device memory: +14.0 MiB, +14 handles in rank 2" in report(job, "--since", "14m")[1]


def test_since_another_recording(report, tmp_path):
    dump(state({site(1): 5 * MIB, site(2): MIB}), tmp_path / "then")
    dump(state({site(1): 2 * MIB, site(3, "event"): 4}), tmp_path / "now")
    _, document = report(tmp_path / "now", "--since", tmp_path / "then", "--json")
    changes = {group["stack"][0]["line"]: group["count"] for group in document["diff"]}
    assert changes == {1: -3, 2: -1, 3: 4}
    code, text = report(tmp_path / "now", "--since", "1h")
    assert (code, "nothing to compare" in text) == (2, True)


def test_bad_arguments_are_refused(report, job, tmp_path):
    (tmp_path / "empty").mkdir()
    for words, message in [
        ([tmp_path / "empty"], "has no recordings"),
        ([tmp_path / "absent"], "does not exist"),
        ([job, "--since", "yesterday"], "neither a duration"),
        ([""], "is empty"),
        ([job, "--html", tmp_path / "absent/page.html"], "a folder that exists"),
        ([job, "--html", job / "0.aclrec"], "would overwrite"),
    ]:
        code, text = report(*words)
        assert (code, message in text) == (2, True), text


def test_the_programs_text_stays_text(report, tmp_path):
    _, text = report(hostile_job(tmp_path), "--since", "1h", "--html", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert HOSTILE[:20] in text
    assert "\x1b" not in text
    assert "&lt;/script&gt;&lt;img" in page
    assert HOSTILE[:20] not in page


def test_the_page_puts_growth_first_and_draws_the_limit(report, job, tmp_path):
    report(job, "--html", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert re.findall("<h2>(.*?)</h2>", page)[:2] == ["Growing sites", "Usage over time"]
    figures = json.loads(re.search(r'id="figures">(.*?)</script>', page)[1])
    over_time, by_rank, memory = (figure["data"] for figure in figures[:3])
    assert [trace["y"][-1] for trace in over_time] == by_rank[0]["y"] == [0, 0, 29, 0]
    assert (memory[-1]["name"], memory[-1]["y"]) == ("limit", [64, 64])
