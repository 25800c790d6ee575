import pytest


def extended(*values):
    """A case of a parametrized test that runs only with `--extended`."""
    return pytest.param(*values, marks=pytest.mark.extended)
