"""Restructuring of CXXRTL's output, so that compile time is linear in the design size."""

from __future__ import annotations

import re

_STATEMENTS_PER_FUNCTION = 100
_LOCAL_DECLARATION = re.compile(r"(?m)^\tvalue<\d+> \w+;\n")


def split_functions(source: str) -> str:
    """Split `eval` and `commit` into small functions, and remove the registers' initial values.

    This relies on the harness, which starts with a reset and treats every `eval` as a clock edge.
    """
    head, _, body = re.split(r"(?ms)(^void \w+::reset\(\) \{$.*?^\}$)", source)
    declarations, statements, tail = re.split(
        r"(?ms)(^\t// (?:cell|connection|memory).*^(?=\treturn conv))", body
    )
    evaluation = _wrap_in_lambdas(re.split(r"(?m)^(?=\t//)", statements.replace("if (posedge_p_aclk) ", "")))
    before, commits, after = re.split(r"(?m)((?:^\t\tif \(\w+\.commit\(observer\)\).*\n)+)", head, maxsplit=1)
    # As members, the values that pass between the small functions need no clearing and no pointers.
    members = "".join(_LOCAL_DECLARATION.findall(declarations))
    before = before.replace("void reset() override;", f"void reset() override {{}}\n{members}")
    declarations = _LOCAL_DECLARATION.sub("", declarations)
    return "".join(
        [before, _wrap_in_lambdas(commits.splitlines(True)), after, declarations, evaluation, tail]
    )


def _wrap_in_lambdas(statements: list[str]) -> str:
    size = _STATEMENTS_PER_FUNCTION
    groups = ("".join(statements[start : start + size]) for start in range(0, len(statements), size))
    return "".join(f"[&]() __attribute__((noinline)) {{\n{group}}}();\n" for group in groups)
