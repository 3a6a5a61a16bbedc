"""Every `python` block in the manual runs, as a script of its own on the simulator."""

import re
from pathlib import Path

import pytest
from programs import python

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def examples():
    for page in PAGES:
        text = page.read_text()
        for block in re.finditer(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
            line = text.count("\n", 0, block.start()) + 1
            yield pytest.param(block[1], id=f"{page.name}:{line}")


@pytest.mark.parametrize("source", list(examples()))
def test_example_runs(tmp_path, source):
    if re.search(r"^(async )?def test_", source, re.MULTILINE):
        source += "\nif __name__ == '__main__':\n    import pytest\n"
        source += "    raise SystemExit(pytest.main(['--acl-sim', '--acl-leaks', __file__]))\n"
    done = python(tmp_path, source, PYTHONWARNINGS="error::ResourceWarning")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
