"""Describes the public names, signatures, YAML keys and commands as plain data."""

import inspect
import json
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np

import streamer

REQUIRED = "<required>"
# What a user is handed, and never constructs.
RETURNED = {"Corpus", "Store", "Statistics", "feed", "blob.data", "Source", "Reader"}
# These have no underscore, but are internal, and the manual doesn't mention them.
INTERNAL = {
    "Corpus": {"contents"},
    "Store": {"data", "tracks"},
    "Statistics": {"stages", "by_track", "chosen"},
    "Loader": {"spans_of", "start_on"},
    "Engine": {"backend"},
    "Blob": {"ARRAY_ADVICE"},
    "blob.data": {"ARRAY_ADVICE", "adopt", "assign"},
}
PROTOCOLS = {"__len__", "__iter__", "__getitem__", "__contains__", "__enter__", "__exit__"}


def parameters(function):
    """For each named parameter: its position, or None if it is keyword-only, and its default."""
    return {
        f"*{name}" if parameter.kind is parameter.VAR_POSITIONAL else name: [
            None if parameter.kind is parameter.KEYWORD_ONLY else position,
            REQUIRED if parameter.default is parameter.empty else repr(parameter.default),
        ]
        for position, (name, parameter) in enumerate(inspect.signature(function).parameters.items())
        if parameter.kind is not parameter.VAR_KEYWORD
    }


def python_names(device):
    """The parameters of each function, the bases of each error, and None for each other attribute."""
    engines, formats = import_module("streamer.engine"), import_module("streamer.formats")
    corpus = streamer.Corpus.from_arrays([np.arange(8.0)])
    store = corpus.load(device=device, transforms=[{"normalize": "global"}])
    loader, engine = streamer.Loader(store, batch_size=2), engines.Engine(device)
    blob = engines.Blob(engine, (2, 2))
    objects = {
        "Corpus": corpus,
        "Store": store,
        "Statistics": store.stats,
        "Loader": loader,
        "feed": loader.feed(),
        "Engine": engine,
        "Blob": blob,
        "blob.data": blob.data,
        "Lattice": object.__new__(engines.Lattice),  # building one would compile its kernels
        "Reader": formats.Reader,
    }
    names = {f"Source.{name}": None for name in inspect.get_annotations(formats.Source)}
    names |= {f"loader.options.{name}": None for name in dict(loader.options)}
    for module in (streamer, engines):
        for name in module.__all__:
            value = getattr(module, name)
            if inspect.isclass(value) and issubclass(value, Exception):
                bases = [
                    base for base in value.__mro__ if base.__module__ == "builtins" or base.__name__ in dir(module)
                ]
                names |= {f"{name} is a {base.__name__}": None for base in bases}
            else:
                names[f"{module.__name__}.{name}"] = None if name in RETURNED else parameters(value)
    for owner, instance in objects.items():
        for name in dir(instance):
            if name in PROTOCOLS:
                names[f"{owner}.{name}"] = None
            elif not name.startswith("_") and name not in INTERNAL.get(owner, ()):
                value = getattr(instance, name)
                names[f"{owner}.{name}"] = parameters(value) if inspect.isroutine(value) else None
    return names


def run_commands(*commands):
    """What each command of the imported package prints. They share one process, since starting it is slow."""
    program = """
import json, sys
from streamer.cli import main
for sys.argv[1:] in json.loads(sys.argv[1]):
    try:
        main()
    except SystemExit as exit:
        assert not exit.code, sys.argv
    print(end="\\0", flush=True)
"""
    arguments = [sys.executable, "-c", program, json.dumps(commands)]
    root = Path(streamer.__file__).parents[1]
    return subprocess.run(arguments, cwd=root, stdout=subprocess.PIPE, text=True, check=True).stdout.split("\0")[:-1]


def command_line(commands):
    """The default of each flag and YAML key, and None for each word that a key accepts."""
    schema, *helps = run_commands(["schema"], *([*command.split(), "--help"] for command in commands))
    names = dict(_yaml_keys(json.loads(schema), json.loads(schema), "yaml"))
    for command, text in zip(commands, helps, strict=True):
        options = text.partition("\nOptions:")[2].partition("\nCommands:")[0]
        for entry in re.split(r"\n  (?=-)", options)[1:]:
            default = re.search(r"\[default:\s+([^];]+)", entry)
            for flag in re.findall(r"(?<!\S)--?[a-z][a-z-]*", entry.split("  ")[0]):
                names[f"streamer {command} {flag}"] = REQUIRED if "[required]" in entry else default and default[1]
    return names


def _yaml_keys(schema, node, path):
    if "$ref" in node:
        yield from _yaml_keys(schema, schema["definitions"][node["$ref"].rpartition("/")[2]], path)
    for word in node.get("enum", ()):
        if isinstance(word, str):
            yield f"{path}: {word}", None
    for name, option in node.get("properties", {}).items():
        yield f"{path}.{name}", REQUIRED if name in node.get("required", ()) else option.get("default")
        yield from _yaml_keys(schema, option, f"{path}.{name}")
    # Where a node has properties, its alternatives only say which of them go together.
    for key in () if "properties" in node else ("anyOf", "allOf", "oneOf", "items"):
        inner = node.get(key, [])
        for choice in inner if isinstance(inner, list) else [inner]:
            yield from _yaml_keys(schema, choice, path)
