"""Memory that has no size in the ledger grows in handles."""

import json

import pytest
from recordings import Group, Sample, append
from soak_data import MIB, START, process, site, state

from acl_guard.cli import main

IMPORTED = [
    ("ipc_memory", "aclrtIpcMemImportByKey"),
    ("physical_memory", "aclrtMemImportFromShareableHandle"),
    ("physical_memory", "aclrtMemRetainAllocationHandle"),
]


def record(folder, totals_at):
    """A live process, sampled once a minute. `totals_at(n)` gives each site's count and bytes."""
    owner, samples = process(), []
    for n in range(30):
        groups = [Group(at, *totals, *totals, owner.pid, 0) for at, totals in totals_at(n).items()]
        samples.append(
            Sample(state({}, START + 60 * n, owner, step=n)._replace(groups=tuple(groups)))
        )
    return str(append(folder / "job.aclrec", samples, finished=True))


def growth_in(folder, capsys):
    assert main(["report", "--json", folder]) == 1
    report = json.loads(capsys.readouterr().out)
    assert report["verdict"] == "growth"
    return [(one["kind"], one["unit"], round(one["rate_per_hour"])) for one in report["growth"]]


@pytest.mark.parametrize(("kind", "function"), IMPORTED)
def test_a_leak_of_imported_memory_is_growth(tmp_path, capsys, kind, function):
    folder = record(tmp_path, lambda n: {site(1, kind, function=function): (n + 1, 0)})
    assert growth_in(folder, capsys) == [(kind, "handles", 60)]
    main(["report", "--html", str(tmp_path / "page.html"), folder])
    assert "memory count grows by 60 an hour" in capsys.readouterr().out


def test_imports_that_are_spread_out_are_not_lost_beside_memory_with_a_size(tmp_path, capsys):
    def totals_at(n):
        imports = {site(k, "physical_memory"): (1, 0) for k in range(1, n + 1)}
        return {site(99, "physical_memory"): (1, 64 * MIB)} | imports

    assert growth_in(record(tmp_path, totals_at), capsys) == [("physical_memory", "handles", 60)]


@pytest.mark.parametrize(
    ("kind", "size", "unit", "rate"),
    [
        ("physical_memory", MIB, "bytes", 60 * MIB),
        ("mapping", MIB, "handles", 60),
        ("retired_memory", MIB, "bytes", 60 * MIB),
        ("retired_object", 0, "handles", 60),
    ],
)
def test_the_table_gives_the_unit_and_else_the_bytes_do(tmp_path, capsys, kind, size, unit, rate):
    folder = record(tmp_path, lambda n: {site(1, kind): (n + 1, size * (n + 1))})
    assert growth_in(folder, capsys) == [(kind, unit, rate)]
