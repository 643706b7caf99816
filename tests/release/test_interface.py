"""Every call, YAML key and flag of each release is still there. Optional ones may be added."""

import json

import pytest

from tests.release import stored, stored_0_2
from tests.release.interface import REQUIRED, command_line, python_names

pytestmark = pytest.mark.parametrize("fixtures", [stored.FIXTURES, stored_0_2.FIXTURES], ids=["0.1.0", "0.2.0"])


def changed_parameters(released, current):
    for name, (position, default) in released.items():
        if name not in current:
            yield f"{name} is gone"
        elif position not in (None, current[name][0]) or default not in (REQUIRED, current[name][1]):
            yield f"the position and default of {name} were {released[name]} and are now {current[name]}"
    for name, (_, default) in current.items():
        if name not in released and default == REQUIRED and not name.startswith("*"):
            yield f"{name} is new and required"


def test_python_names_and_signatures_are_kept(fixtures, device):
    released, current = json.loads((fixtures / "python.json").read_text()), python_names(device)
    assert released.keys() - current.keys() == set()
    functions = [name for name in released if released[name] is not None]
    assert [name for name in functions if current[name] is None] == []
    assert [(name, change) for name in functions for change in changed_parameters(released[name], current[name])] == []


def test_commands_flags_and_yaml_keys_are_kept(fixtures):
    released = json.loads((fixtures / "command-line.json").read_text())
    current = command_line(sorted({name.split(" ")[1] for name in released if name.startswith("streamer")}))
    assert released.keys() - current.keys() == set()
    defaults = {name: default for name, default in released.items() if default != REQUIRED}
    assert {name: current[name] for name in defaults} == defaults
    # A new key may be required only inside a block that is itself new.
    added = [name for name in current.keys() - released.keys() if current[name] == REQUIRED]
    assert [
        name for name in added if name.startswith("streamer") or name.rpartition(".")[0] in {"yaml", *released}
    ] == []
