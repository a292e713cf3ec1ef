"""A pickled object that fails the test if loading runs its code."""

import pytest


class Trap:
    def __reduce__(self):
        return pytest.fail, ("loading a file ran code from it",)
