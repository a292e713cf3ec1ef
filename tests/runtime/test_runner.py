"""The resumable runner and the checkpoint store."""

import pytest

from axtwin import AxtwinError
from axtwin.common.files import wrap_read_errors
from axtwin.runtime.checkpoints import CheckpointStore, PartFormat
from axtwin.runtime.runner import Stage, run_resumable


def read_part(path):
    with wrap_read_errors(path, "a part"):
        return int(path.read_text())


INTEGER_FORMAT = PartFormat(".txt", str, read_part, lambda path, part: path.write_text(str(part)))


class CountingJob:
    unit = "number"

    def __init__(self, failing_part=None):
        self.parts = set()
        self.computed_parts = []
        self.failing_part = failing_part

    def add_part(self, part):
        self.parts.add(part)
        return 1

    def iter_stages(self):
        for stop in (3, 6):
            assert self.parts >= set(range(stop - 3))
            pending = sorted(set(range(stop)) - self.parts)
            yield Stage("counting", len(pending), lambda _, pending=pending: map(self.compute_part, pending))

    def compute_part(self, part):
        if part == self.failing_part:
            raise AxtwinError("interrupted")
        self.computed_parts.append(part)
        return part


@pytest.mark.parametrize("failing_part", range(1, 6))
def test_resumed_job_runs_only_missing_and_damaged_parts(failing_part, tmp_path):
    store = CheckpointStore(tmp_path / "parts", INTEGER_FORMAT)
    with pytest.raises(AxtwinError, match="interrupted"):
        run_resumable(CountingJob(failing_part), store)
    (tmp_path / "parts/0.txt").write_text("damaged")
    run_resumable(job := CountingJob(), store)
    assert (job.computed_parts, job.parts) == ([0, *range(failing_part, 6)], set(range(6)))
    store.clear()
    assert list(tmp_path.iterdir()) == []
