import pytest


@pytest.fixture(autouse=True)
def _on_each_generation(cann):
    """Every test of the guards runs on every generation of CANN."""
