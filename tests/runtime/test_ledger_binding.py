"""The readers' types say what the core's headers do. mypy cannot see the headers."""

import inspect

import pytest
from internals import ffi, ledger_binding, structs

STRUCTS = [
    cls for _, cls in inspect.getmembers(structs, inspect.isclass) if "`ag_" in str(cls.__doc__)
]


@pytest.mark.parametrize("struct", STRUCTS)
def test_a_struct_has_the_cores_fields(struct):
    fields = ffi.typeof(struct.__doc__.split("`")[1]).fields
    assert list(struct.__annotations__) == [name for name, _ in fields]


@pytest.mark.parametrize(
    ("name", "c_name"),
    [
        ("Gap", "ag_gap"),
        ("Misuse", "ag_misuse"),
        ("Op", "ag_op"),
        ("Action", "ag_action"),
        ("Returns", "ag_result"),
        ("Origin", "ag_origin"),
    ],
)
def test_an_enum_has_all_the_cores_values(name, c_name):
    values = ffi.typeof(f"enum {c_name}").elements
    assert list(getattr(ledger_binding, name)) == [
        value for value in sorted(values) if values[value] != "AG_GAP_COUNT"
    ]
