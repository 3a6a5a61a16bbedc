import gzip
import json
import os
import subprocess
import sys
import tracemalloc
import zipfile

import pytest
from vendor_lines import (
    KERNEL,
    NO_STREAMS,
    entry,
    error,
    info,
    stream_block,
    torch_error,
    wait_timeout,
)

from acl_guard.cli import main

CASES = {
    "streams-exhausted": [
        info("go"),
        error("Setup failed"),
        error(NO_STREAMS),
        error("undo failed"),
    ],
    "events-exhausted": [
        *torch_error(207005),
        "  Solution: see EL0004",
        entry("no event resource"),
    ],
    "deadlock": [
        wait_timeout(3),
        *stream_block(3, 0, 2, {0: "wait 1", 1: "record 2"}),
        *stream_block(2, 0, 2, {0: "wait 2", 1: "record 1"}),
    ],
    "none": [info("timeout=0ms"), info(NO_STREAMS)],
}


def each(template, ending="\n"):
    return lambda lines: "".join(template.format(line) + ending for line in lines).encode()


SAVED_AS = {
    "torchrun": each("[rank3]: {}"),
    "vllm": each("\x1b[1;36m(Worker pid=77)\x1b[0m ERROR 05-06 10:00:00 [core.py:9] {}"),
    "ray": each("(train pid=77, ip=10.0.0.2) {}"),
    "kubectl": each("2026-05-06T10:00:00.123456789Z stdout F {}"),
    "logged as info": each("INFO launcher: {}"),
    "grep": each("run/plog/plog-1_2.log:17:{}"),
    "grep -n": lambda lines: "".join(f"{n}:{s}\n" for n, s in enumerate(lines)).encode(),
    "srun": each(" 3: {}"),
    "crlf": each("{}", "\r\n"),
    "cr": each("{}", "\r"),
    "progress bar": each("10%|#   |\r20%|##  |\r{}"),
    "colour inside": lambda lines: each("{}")(lines).replace(b"ERROR", b"\x1b[31mERROR\x1b[m"),
    "stray bytes": lambda lines: b"".join(b"\xff\xfe\0\x80%s\0\n" % s.encode() for s in lines),
    "cut off": lambda lines: b"sc=[dri\n" + each("{}")(lines) + lines[-1][:30].encode(),
    "utf-16": lambda lines: each("{}")(lines).decode().encode("utf-16"),
    "gzip": lambda lines: gzip.compress(each("{}")(lines)),
    "json": lambda lines: json.dumps({"log": "\n".join(lines)}).encode(),
    "one huge line first": lambda lines: b"x" * 3_000_000 + b"\n" + each("{}")(lines),
}


@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.parametrize("cause", CASES)
def test_how_a_log_was_saved_changes_nothing(diagnose, cause, form):
    report = diagnose({"job.log": SAVED_AS[form](CASES[cause])})
    assert (report["cause"], report["findings"]) == (cause, [])


def test_a_large_log_is_read_in_flat_memory_with_true_line_numbers(diagnose):
    data = each("{}")([info("step " * 80), error("retrying " * 10)] * 20_000 + [error(KERNEL)])
    diagnose([error(KERNEL)])
    tracemalloc.start()
    try:
        report = diagnose({"job.log": data})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert report["evidence"][0]["line"] == 40_001
    assert peak < len(data) / 4


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_stdin_is_read_and_quoted_in_any_locale(pack):
    command = [sys.executable, "-m", "acl_guard", "doctor", "-"]
    log, ascii_only = (
        error(f"{KERNEL} caf\xe9").encode(),
        os.environ | {"PYTHONIOENCODING": "ascii"},
    )
    done = subprocess.run(command, input=pack(log), env=ascii_only, capture_output=True)
    assert (done.returncode, done.stderr) == (1, b"")
    assert b"Cause: kernel-fault\n" in done.stdout
    assert b"<stdin>:1\n" in done.stdout


@pytest.mark.parametrize(
    ("line", "cause", "code"), [(error(KERNEL), "kernel-fault", 1), (info(""), "none", 3)]
)
def test_a_cut_off_gzip_is_read_as_far_as_it_goes_and_is_never_clean(diagnose, line, cause, code):
    data = gzip.compress(each("{}")([line, *(info(n) for n in range(2000))]))
    report = diagnose({"job.log.gz": data[: len(data) // 2]})
    assert (report["cause"], report["exit"]) == (cause, code)
    assert "cut short" in report["notes"][0]


@pytest.mark.parametrize("lines", [b"", ["epoch 1, loss 0.3"]])
def test_text_that_is_no_log_cannot_be_called_clean(diagnose, lines):
    report = diagnose({"job.log": lines})
    assert (report["cause"], report["exit"]) == ("none", 3)


def test_a_folder_is_searched_for_logs_only(diagnose):
    decoy = [error(NO_STREAMS)]
    files = {"train.py": decoy, ".git/log": decoy, "core": b"\x7fELF" + decoy[0].encode()}
    assert diagnose(files | {"deep/er/stderr": [error(KERNEL, 1)]})["cause"] == "kernel-fault"


def test_bad_sources_are_refused_by_name(doctor, tmp_path):
    with zipfile.ZipFile(tmp_path / "logs.zip", "w") as archive:
        archive.writestr("job.log", error(KERNEL))
    for source, complaint in [
        (tmp_path / "missing.log", "missing.log' does not exist"),
        (tmp_path, "holds no recording"),
        (tmp_path / "logs.zip", "logs.zip is an archive"),
    ]:
        report = doctor(source)
        assert report["exit"] == 2
        assert complaint in report["stderr"]


def test_quoted_lines_cannot_act_on_the_terminal(tmp_path, capsys):
    (tmp_path / "job.log").write_text(error(f"{KERNEL} \x1b]0;title\x07"))
    assert main(["doctor", str(tmp_path)]) == 1
    assert r"\x1b]0;title\x07" in capsys.readouterr().out
