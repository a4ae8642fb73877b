"""The public names: what docs/api.md lists, and that all which were released still fit their calls.

released.json has the parameters of each public function, class and member, and each command's
flags; null pins only a name. A release adds its new entries, and changes or removes none.
"""

import importlib
import inspect
import json
import re
from pathlib import Path

import click
import pytest

import ragzarr as rz
from ragzarr.cli.main import main
from tests.test_docs import ROOT

RELEASED = json.loads(Path(__file__).with_name("released.json").read_text())
MODULES = ["ragzarr", "ragzarr.blocks", "ragzarr.interop", "ragzarr.interop.dask"]
WITH_FRAMEWORKS = ["ragzarr.interop.ray", "ragzarr.interop.torch"]  # see tests/frameworks


def documented():
    rows = re.findall(r"^\| `(ragzarr[a-z.]*)` \|(.*?)\|", (ROOT / "docs/api.md").read_text(), re.M)
    found = {}
    for module, names in rows:
        found.setdefault(module, []).extend(re.findall(r"`(\w+)`", names))
    return found


def parameters(function):
    """As they are written, without annotations, and with "*" before each keyword-only one."""
    if not callable(function) or (inspect.isclass(function) and issubclass(function, Exception)):
        return []
    return [
        "*" * (each.kind == each.KEYWORD_ONLY) + str(each.replace(annotation=each.empty))
        for each in inspect.signature(function).parameters.values()
    ]


def fits(old, new):
    """Whether every call that suits the parameters `old` means the same under `new`."""
    positional = [each for each in old if not each.startswith("*")]
    required = [each for each in new if "=" not in each and not each.startswith("**")]
    return new[: len(positional)] == positional and set(required) <= set(old) <= set(new)


def assert_kept(name):
    module = importlib.import_module(name)
    assert sorted(module.__all__) == sorted(documented()[name])
    assert all(hasattr(module, each) for each in module.__all__)
    assert {path.partition(".")[0] for path in RELEASED[name]} <= set(module.__all__)
    for path, old in RELEASED[name].items():
        found = module
        for part in path.split("."):
            found = getattr(found, part)
        assert old is None or fits(old, parameters(found)), (path, old, parameters(found))


def flags(command=main, path=()):
    found = {" ".join(path): [flag for p in command.params for flag in p.opts + p.secondary_opts]}
    context = click.Context(command)
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        found |= flags(command.get_command(context, name), (*path, name))
    return found


def test_each_documented_module_is_checked():
    assert sorted(documented()) == sorted(MODULES + WITH_FRAMEWORKS)


@pytest.mark.parametrize("module", MODULES)
def test_names_are_documented_and_released_calls_still_fit(module):
    assert_kept(module)


def test_released_members_of_classes_that_have_no_public_name(new_place):
    with new_place("memory").create({"x": rz.Tensor((None,), "int8")}) as ds:
        pipeline = rz.transform(ds.schema)(dict)(ds)
        made = {"tensor": ds["x"], "tensor of a view": ds.select([])["x"], "pipeline": pipeline}
        for kind, each in made.items():
            for member, old in RELEASED[kind].items():
                assert fits(old, parameters(getattr(each, member))), (kind, member)


def test_released_flags_remain():
    now = flags()
    for command, old in RELEASED["commands"].items():
        assert set(old) <= set(now[command]), command


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        (["a", "b=1", "c=0", "*k=2", "*more=3"], True),
        (["b=1", "a", "*k=2"], False),
        (["a", "*b=1", "*k=2"], False),
        (["a", "b=1", "*k=3"], False),
        (["a", "b=1"], False),
        (["a", "b=1", "*k=2", "*needed"], False),
    ],
)
def test_which_changes_break_a_call(new, expected):
    assert fits(["a", "b=1", "*k=2"], new) is expected
