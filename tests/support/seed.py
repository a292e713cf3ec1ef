"""The seed of the hardware tests' stimulus."""

import os

SEED = int(os.environ.get("SEED") or 1)
