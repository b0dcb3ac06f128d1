"""The public names are documented whole, and the reference says what the code does."""

import ast
import inspect
import json
import re
import subprocess
import sys
import textwrap
from functools import cached_property
from typing import get_args

import pytest
from check_links import broken
from docstring_parser.google import parse

import hatedebias
from hatedebias.cli import COMMANDS
from hatedebias.support.options import as_list, declared

FUNCTIONS = [name for name in dir(hatedebias) if name.islower()]
CLASSES = [name for name in dir(hatedebias) if not name.islower()]


OPTIONS = {command.function: command.options for command in COMMANDS.values()}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_docstring_covers_every_argument_the_result_and_an_example(name):
    function = getattr(hatedebias, name)
    text, signature = parse(inspect.getdoc(function)), inspect.signature(function)
    if name in OPTIONS:
        assert not [option.name for option in declared(OPTIONS[name]) if not option.help]
    else:
        assert {n for p in text.params for n in re.findall(r"\w+", p.arg_name)} == set(signature.parameters)
    assert text.returns
    example = textwrap.dedent(inspect.getdoc(function).partition("\nExample:\n")[2])
    calls = [
        node
        for node in ast.walk(ast.parse(example))
        if isinstance(node, ast.Call) and ast.unparse(node.func) in (name, f"hatedebias.{name}")
    ]
    assert calls
    for call in calls:
        signature.bind(*call.args, **{given.arg: None for given in call.keywords if given.arg})


@pytest.mark.parametrize("name", OPTIONS)
def test_a_commands_options_are_its_functions_arguments(name):
    def in_order(parameters):
        return [p.name for p in parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD]

    def items(default):
        return [] if default is None else as_list(default)

    parameters = inspect.signature(getattr(hatedebias, name)).parameters
    fields = inspect.signature(OPTIONS[name]).parameters
    assert in_order(parameters) == in_order(fields)
    named = [p for p in parameters.values() if p.kind is not p.VAR_KEYWORD]
    assert {p.name: items(p.default) for p in named} == {p.name: items(fields[p.name].default) for p in named}
    assert len(named) < len(parameters) or set(fields) == set(parameters)


def test_the_link_check_finds_a_missing_file_or_anchor(tmp_path):
    links = ["#here", "#gone", "b.html#there", "b.html#here", "c.html", "./#here", "https://example.org/#x"]
    (tmp_path / "index.html").write_text('<h1 id="here">' + "".join(f'<a href="{link}">' for link in links))
    (tmp_path / "b.html").write_text('<p class="x" id="there" data-anchor-id="here">')
    found = [line.rpartition(": ")[2].split()[0] for line in broken(tmp_path)]
    assert found == ["#gone", "b.html#here", "c.html"]


@pytest.mark.parametrize("name", CLASSES)
def test_a_public_class_is_described(name):
    cls = getattr(hatedebias, name)
    assert cls.__doc__ and not cls.__doc__.startswith(f"{name}(")
    members = {member: getattr(cls, member) for member in vars(cls) if member[0] != "_"}
    routines = [
        n for n, m in members.items() if inspect.isroutine(m) or isinstance(m, property | cached_property)
    ]
    assert not [routine for routine in routines if not inspect.getdoc(members[routine])]


def types_in(hint):
    if isinstance(hint, type):
        yield hint
    for part in hint if isinstance(hint, list) else get_args(hint):
        yield from types_in(part)


def test_the_types_in_public_signatures_and_hooks_are_public():
    public = [getattr(hatedebias, name) for name in dir(hatedebias)]
    hooks = [
        hook
        for cls in (hatedebias.Method, hatedebias.Strategy, hatedebias.Replay)
        for name, hook in vars(cls).items()
        if inspect.isfunction(hook) and name[0] != "_"
    ]
    hints = []
    for signature in map(inspect.signature, [*(getattr(hatedebias, name) for name in FUNCTIONS), *hooks]):
        named = [p.annotation for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        hints += [*named, signature.return_annotation]
    ours = {kind for kind in types_in(hints) if kind.__module__.startswith("hatedebias.")}
    assert len(ours) > 8
    assert not [kind.__name__ for kind in ours if kind not in public]


@pytest.mark.parametrize("page", ["reference", "reference/api", "reference/commands"])
def test_the_saved_reference_is_current(root, page):
    cells = json.loads((root / "nbs" / f"{page}.ipynb").read_text(encoding="utf-8"))["cells"]
    code, names = [cell for cell in cells if cell["cell_type"] == "code"], {}
    for cell in code:
        exec("".join(cell["source"]), names)
    (output,) = code[-1]["outputs"]
    assert "".join(output["data"]["text/markdown"]) == names["page"], "run `make export`"


def test_importing_the_package_loads_only_its_lazy_loader():
    program = "import sys; old = set(sys.modules); import hatedebias; print(*set(sys.modules) - old)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names == {
        "hatedebias",
        "lazy_loader",
    }
