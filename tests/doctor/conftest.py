import json

import pytest

from acl_guard.cli import main


@pytest.fixture
def doctor(capsys):
    """Run `acl-guard doctor --json`, and give its report with the exit code added."""

    def run(*arguments):
        code = main(["doctor", "--json", *map(str, arguments)])
        out, err = capsys.readouterr()
        return (json.loads(out) if out else {}) | {"exit": code, "stderr": err}

    return run


@pytest.fixture
def diagnose(doctor, tmp_path):
    """Diagnose one file with these lines, or a folder given as a dict of such files."""

    def run(files, *options):
        for name, lines in (files if isinstance(files, dict) else {"job.log": files}).items():
            path = tmp_path / "input" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            text = lines if isinstance(lines, bytes) else "\n".join([*lines, ""]).encode()
            path.write_bytes(text)
        return doctor(tmp_path / "input", *options)

    return run
