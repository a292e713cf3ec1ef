"""The Sphinx configuration. The pages in reference/ are Jinja templates over the package's own contents."""

import argparse
import inspect
import pkgutil
import re
from functools import cached_property
from importlib import import_module
from importlib.metadata import version as get_version
from types import UnionType
from typing import Union, get_origin

from amaranth.lib.wiring import Component
from jinja2 import Environment, StrictUndefined
from pygments.lexers.special import TextLexer
from sphinx.util import rst

import axtwin
import axtwin.gateware
from axtwin.cli.parser import build_parser
from axtwin.studies.common.schema import find_studies

project = "axtwin"
author = "The axtwin authors"
project_copyright = f"2027, {author}"
release = get_version("axtwin")
language = "en_GB"

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
default_role = "code"  # docstrings also write literals in single backticks
smartquotes = False  # it would turn the hyphens of --flag into a dash
myst_heading_anchors = 3
html_theme = "furo"
html_title = "axtwin manual"
html_show_sourcelink = False

autodoc_default_options = {"member-order": "bysource"}
autodoc_typehints = "none"  # the docstrings give the types
napoleon_google_docstring = False
napoleon_custom_sections = [("Ports", "params_style")]
napoleon_use_ivar = True
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"


def classify_export(name):
    """Return the kind of `axtwin.<name>`, which decides its reference page."""
    value = getattr(axtwin, name)
    if isinstance(value, UnionType) or get_origin(value) is Union:
        return "alias"
    if inspect.isfunction(value):
        return "study" if name in find_studies() else "function"
    if inspect.isclass(value):
        return "result" if value.__module__.startswith("axtwin.studies.") else "class"
    return "constant"


def group_exports():
    """Return the names in `axtwin.__all__` by kind."""
    exports = {}
    for name in sorted(axtwin.__all__, key=str.lower):
        exports.setdefault(classify_export(name), []).append(name)
    return exports


def find_gateware_blocks():
    """Return the qualified name of each public Amaranth component."""
    return [
        f"{module.name}.{name}"
        for module in pkgutil.iter_modules(axtwin.gateware.__path__, "axtwin.gateware.")
        for name, value in inspect.getmembers(import_module(module.name), inspect.isclass)
        if issubclass(value, Component) and value.__module__ == module.name and not name.startswith("_")
    ]


def iter_commands(parser):
    """Yield the parser of each command that has no subcommands."""
    groups = [action for action in parser._actions if isinstance(action, argparse._SubParsersAction)]
    if not groups:
        yield parser
    for group in groups:
        for subparser in group.choices.values():
            yield from iter_commands(subparser)


def format_invocation(action):
    """Return an argument's flags and placeholder, such as "-o, --output DIR"."""
    placeholder = "" if action.nargs == 0 else action.metavar or action.dest.upper()
    return f"{', '.join(action.option_strings)} {placeholder}".strip()


def format_type(annotation):
    """Return `annotation` as text, without module names."""
    return re.sub(r"\b(\w+\.)+", "", inspect.formatannotation(annotation))


def render_reference_page(app, document_name, source):
    if not document_name.startswith("reference/"):
        return
    environment = Environment(undefined=StrictUndefined)
    environment.filters["escape_rst"] = rst.escape
    source[0] = environment.from_string(source[0]).render(
        axtwin=axtwin,
        exports=group_exports(),
        gateware_blocks=find_gateware_blocks(),
        commands=iter_commands(build_parser()),
        format_invocation=format_invocation,
        format_type=format_type,
    )


def skip_attribute(app, scope, name, value, is_skipped, options):
    """Skip a class's data attributes, which the Attributes section of its docstring describes."""
    is_documentable = inspect.isroutine(value) or isinstance(value, property | cached_property)
    return is_skipped or not is_documentable


def adapt_attributes_section(app, scope, name, value, options, lines):
    """Title a gateware block's attributes as ports, and keep "low, high : float" as one attribute entry."""
    if "Attributes" not in lines:
        return
    start = lines.index("Attributes")
    if name.startswith("axtwin.gateware."):
        lines[start : start + 2] = ["Ports", "-----"]
        return
    for index in range(start, len(lines)):
        if match := re.match(r"\w+(, \w+)+", lines[index]):  # Sphinx would read "low," as the type of "high"
            lines[index] = match[0].replace(", ", "/") + lines[index][match.end() :]


def escape_option_help(app, scope, name, value, options, lines):
    """Escape * and | in a study's parameter descriptions, which are the plain text of --help."""
    if name.removeprefix("axtwin.") not in find_studies():
        return
    for index, line in enumerate(lines):
        if line.startswith(" "):
            lines[index] = re.sub(r"(``.*?``)|[*|]", lambda match: match[1] or f"\\{match[0]}", line)


def setup(app):
    app.add_lexer("csv", TextLexer)
    app.connect("source-read", render_reference_page)
    for handler in (adapt_attributes_section, escape_option_help):
        app.connect("autodoc-process-docstring", handler, priority=400)  # before napoleon
    app.connect("autodoc-skip-member", skip_attribute)
