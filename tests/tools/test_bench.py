"""The benchmark's runner and page, on invented measurements."""

import json
import re

import jinja2
import pytest

from tools.bench import page, runner
from tools.bench.__main__ import main
from tools.bench.machine import describe_machine
from tools.bench.table import Table
from tools.bench.timing import time_command

TABLE_NAMES = re.findall(r"{{ tables\.(\w+) }}", page.TEMPLATE.read_text("utf-8"))
CPU_TABLE_NAMES = [name for name in TABLE_NAMES if not name.startswith("gpu_")]


def make_tables(names):
    return [Table(name, {"case": "", "seconds": ",.1f"}, [(f"row of {name}", 1234.56)]) for name in names]


def make_measurements(names):
    result = runner.run_section("all", lambda: make_tables(names))
    return {"date": "2000-01-02", "machine": describe_machine(), "sections": {"all": result}}


class FakeSection:
    """A section that counts its calls, and raises `error` after its tables if that is set."""

    def __init__(self, names):
        self.names = names
        self.error = None
        self.call_count = 0

    def __call__(self):
        self.call_count += 1
        yield from make_tables(self.names)
        if self.error:
            raise self.error


@pytest.fixture
def sections():
    return {
        "first": FakeSection(CPU_TABLE_NAMES[:2]),
        "second": FakeSection(CPU_TABLE_NAMES[2:4]),
        "empty": FakeSection([]),
        "last": FakeSection(CPU_TABLE_NAMES[4:]),
    }


@pytest.fixture
def checkpoint_path(tmp_path, monkeypatch):
    """Redirect the page and the measurements to `tmp_path`, and return a checkpoint path there."""
    monkeypatch.setattr(page, "PAGE", tmp_path / "performance.md")
    monkeypatch.setattr(page, "MEASUREMENTS", tmp_path / "measured.json")
    page.PAGE.write_text("previous page")
    return tmp_path / "build/bench/checkpoint.json"


def get_call_counts(sections):
    return [section.call_count for section in sections.values()]


def assert_nothing_published():
    assert page.PAGE.read_text() == "previous page"
    assert not page.MEASUREMENTS.exists()


def test_page_is_current():
    expected = page.render_page(json.loads(page.MEASUREMENTS.read_bytes()))
    assert page.PAGE.read_text("utf-8") == expected, "run: python -m tools.bench.page"


def test_table_formats_each_column_and_leaves_none_blank():
    table = Table("name", {"case": "", "rate": ".1%", "count": ","}, [("a", 0.25, 1000), ("b", None, 0)])
    assert table.to_markdown().splitlines() == [
        "| case | rate | count |",
        "| --- | --- | --- |",
        "| a | 25.0% | 1,000 |",
        "| b |  | 0 |",
    ]


@pytest.mark.parametrize(("names", "has_gpu"), [(CPU_TABLE_NAMES, False), (TABLE_NAMES, True)])
def test_page_shows_the_machine_and_each_table_once(names, has_gpu):
    measurements = make_measurements(names)
    text = page.render_page(measurements)
    assert re.findall(r"\| row of (\w+) \| 1,234\.6 \|", text) == names
    assert measurements["machine"]["cpu"] in text
    assert "2000-01-02" in text
    assert ("never run on a GPU" in text) != has_gpu


def test_missing_table_is_an_error():
    with pytest.raises(jinja2.UndefinedError, match=CPU_TABLE_NAMES[0]):
        page.render_page(make_measurements(CPU_TABLE_NAMES[1:]))


def test_template_uses_only_table_names_that_the_sections_define():
    source = "".join(path.read_text("utf-8") for path in page.TEMPLATE.parent.glob("*.py"))
    assert [name for name in TABLE_NAMES if f'"{name}"' not in source] == []


def test_complete_run_writes_measurements_that_reproduce_the_page(sections, checkpoint_path):
    runner.run_benchmark(sections, checkpoint_path)
    assert page.PAGE.read_text("utf-8") == page.render_page(json.loads(page.MEASUREMENTS.read_bytes()))


@pytest.mark.parametrize(
    ("error", "exit_type"),
    [(AssertionError("results differ"), SystemExit), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_resume_runs_only_unfinished_sections(error, exit_type, sections, checkpoint_path):
    sections["second"].error = error
    with pytest.raises(exit_type):
        runner.run_benchmark(sections, checkpoint_path)
    assert sections["last"].call_count == (exit_type is SystemExit)
    assert_nothing_published()
    sections["second"].error = None
    runner.run_benchmark(sections, checkpoint_path, resume=True)
    assert get_call_counts(sections) == [1, 2, 1, 1]
    assert list(json.loads(page.MEASUREMENTS.read_bytes())["sections"]) == list(sections)


def test_run_without_resume_discards_the_checkpoint(sections, checkpoint_path):
    runner.run_benchmark(sections, checkpoint_path)
    runner.run_benchmark(sections, checkpoint_path)
    assert get_call_counts(sections) == [2, 2, 2, 2]


def test_resume_rejects_a_checkpoint_from_another_machine(sections, checkpoint_path, monkeypatch):
    runner.run_benchmark(sections, checkpoint_path)
    monkeypatch.setattr(runner, "describe_machine", lambda: describe_machine() | {"cpu": "another model"})
    with pytest.raises(SystemExit, match="differs in cpu"):
        runner.run_benchmark(sections, checkpoint_path, resume=True)


def test_named_sections_only_print(checkpoint_path, monkeypatch, capsys):
    monkeypatch.setattr("tools.bench.__main__.CHECKPOINT", checkpoint_path)
    monkeypatch.setattr("tools.bench.__main__.measure_section", lambda name, _: make_tables([name]))
    main(["storage"])
    assert "| row of storage | 1,234.6 |" in capsys.readouterr().out
    assert not checkpoint_path.exists()
    assert_nothing_published()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["emulater"], "unknown section 'emulater'"),
        (["emulator", "--resume"], "takes no section names"),
        (["--shared", "no/such/directory"], "got no/such/directory"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message, capsys):
    with pytest.raises(SystemExit):
        main(arguments)
    assert message in capsys.readouterr().err


def test_machine_description_reads_the_cpu_model_and_flags(tmp_path):
    path = tmp_path / "cpuinfo"
    assert describe_machine(path)["isa_flags"] == {}
    path.write_text("model name\t: Example CPU\nflags\t\t: fpu avx2 avx512vbmi2\n")
    machine = describe_machine(path)
    assert machine["cpu"] == "Example CPU"
    assert [flag for flag, is_present in machine["isa_flags"].items() if is_present] == ["avx2"]


def test_failed_command_reports_its_error_output(tmp_path):
    with pytest.raises(RuntimeError, match="does not take --no-such-flag"):
        time_command("multipliers --no-such-flag", tmp_path)
