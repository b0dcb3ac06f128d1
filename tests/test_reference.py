"""The public names are documented whole, and the reference says what the code does."""

import ast
import inspect
import json
import re
import subprocess
import sys
from functools import cached_property
from typing import get_args

import pytest
from docstring_parser.google import parse

import hatedebias
from hatedebias.support.declarations import declaration, section

FUNCTIONS = [name for name in dir(hatedebias) if name.islower()]
CLASSES = [name for name in dir(hatedebias) if not name.islower()]


def with_shared(declared, source):
    yield declared, inspect.signature(source).parameters
    for rest in inspect.signature(source).parameters.values():
        if rest.kind is rest.VAR_KEYWORD:
            for shared, dataclass in zip(declared.shared, get_args(rest.annotation)[1:], strict=True):
                yield from with_shared(shared, dataclass)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_docstring_covers_every_argument_the_result_and_an_example(name):
    function = getattr(hatedebias, name)
    groups = [group for group, _ in with_shared(declaration(name), function)]
    assert not [setting.name for group in groups for setting in group.settings if not setting.help]
    assert groups[0].more != "", "describe **settings too"
    text, signature = parse(inspect.getdoc(function)), inspect.signature(function)
    if groups[0].more is None:
        assert {n for p in text.params for n in re.findall(r"\w+", p.arg_name)} == set(signature.parameters)
    assert section(inspect.getdoc(function), "Returns")
    calls = [
        node
        for node in ast.walk(ast.parse(section(inspect.getdoc(function), "Example")))
        if isinstance(node, ast.Call) and ast.unparse(node.func) in (name, f"hatedebias.{name}")
    ]
    assert calls
    for call in calls:
        signature.bind(*call.args, **{given.arg: None for given in call.keywords if given.arg})


@pytest.mark.parametrize("name", FUNCTIONS)
def test_what_is_read_from_the_source_is_what_python_sees(name):
    listed, real = set(), set()
    for group, parameters in with_shared(declaration(name), getattr(hatedebias, name)):
        real |= {p.name for p in parameters.values() if p.kind is not p.VAR_KEYWORD and p.name[0] != "_"}
        listed |= {setting.name for setting in group.settings}
        for setting in (s for s in group.settings if s.name in parameters):
            parameter = parameters[setting.name]
            assert parameter.default == (parameter.empty if setting.required else setting.default), setting
            assert setting.boolean == (parameter.annotation in (bool, bool | None)), setting
    assert real <= listed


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


def test_importing_the_package_loads_no_library():
    program = "import sys; old = set(sys.modules); import hatedebias; print(*set(sys.modules) - old)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names == {"hatedebias"}
