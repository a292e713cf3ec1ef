"""Test outcomes as JUnit XML."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from axtwin.verification.regression import BenchOutcome


def encode_junit(outcomes: Sequence[BenchOutcome], format_failure: Callable[[BenchOutcome], str]) -> bytes:
    """Return a test suite for each bench."""
    root = Element("testsuites", _count_outcomes(outcomes), name="axtwin verify")
    for bench in dict.fromkeys(outcome.bench for outcome in outcomes):
        members = [outcome for outcome in outcomes if outcome.bench == bench]
        suite = SubElement(root, "testsuite", _count_outcomes(members), name=bench)
        for outcome in members:
            case = SubElement(
                suite, "testcase", classname=bench, name=outcome.test, time=f"{outcome.seconds:.3f}"
            )
            if outcome.status == "failed":
                failure = SubElement(case, "failure", message=outcome.message)
                failure.text = f"{format_failure(outcome)}\n\n{outcome.traceback}"
            elif outcome.status == "skipped":
                SubElement(case, "skipped", message="an earlier test of this simulation failed")
    indent(root)
    # XML 1.0 cannot represent these control characters.
    return re.sub(rb"[\0-\x08\x0b\x0c\x0e-\x1f]", b"?", tostring(root, "utf-8", xml_declaration=True))


def _count_outcomes(outcomes: Sequence[BenchOutcome]) -> dict[str, str]:
    counts = Counter(outcome.status for outcome in outcomes)
    totals = {"tests": len(outcomes), "failures": counts["failed"], "errors": 0, "skipped": counts["skipped"]}
    seconds = sum(outcome.seconds for outcome in outcomes)
    return {name: str(total) for name, total in totals.items()} | {"time": f"{seconds:.3f}"}
