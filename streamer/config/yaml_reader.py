"""YAML without its surprises: no tags, no duplicate keys, no runaway aliases, and `no` is a word."""

import re
from collections.abc import Hashable
from typing import Any, ClassVar

import yaml

from streamer.errors import ConfigError

MAX_DEPTH = 32
MAX_VALUES = 1_000_000

_TAG = "tag:yaml.org,2002:"
# All else stays text until an option's type converts it, so that `1.10` or `no` can be a name.
_SCALARS = {"null": r"~|null|Null|NULL|", "int": r"0|-?[1-9][0-9]{0,30}", "merge": r"<<"}


class _StrictYaml(yaml.SafeLoader):
    """A YAML parser that refuses tags, duplicate keys and values that are too deep or too large."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        None: [(_TAG + name, re.compile(f"(?:{pattern})$")) for name, pattern in _SCALARS.items()]
    }

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = self._count = 0
        self._sizes: dict[int, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if (tag := getattr(event, "tag", None)) not in (None, "!", _TAG + "str"):
            raise _problem(f"tags are not allowed, found {tag!r}", event)
        self._depth += 1
        self._count += 1
        if self._count > MAX_VALUES:
            raise _problem(f"holds more than {MAX_VALUES:,} values", event)
        if self._depth > MAX_DEPTH:
            raise _problem(f"nested more than {MAX_DEPTH} deep", event)
        node = super().compose_node(parent, index)
        self._depth -= 1
        if not isinstance(event, yaml.AliasEvent):
            self._check(node)
        elif id(node) not in self._sizes:
            raise _problem("an alias refers to the value that holds it", event)
        return node

    def _check(self, node: Any) -> None:
        children = node.value if isinstance(node, yaml.SequenceNode) else []
        if isinstance(node, yaml.MappingNode):
            children = [child for pair in node.value for child in pair]
            seen = set()
            for key, _ in node.value:
                if isinstance(key.value, Hashable):
                    if key.value in seen:
                        raise _problem(f"duplicate key {key.value!r}; keep one of them", key)
                    seen.add(key.value)
        self._sizes[id(node)] = size = 1 + sum(self._sizes[id(child)] for child in children)
        if size > MAX_VALUES:
            raise _problem(f"holds more than {MAX_VALUES:,} values once its aliases are expanded", node)


def _problem(message: str, place: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=message, problem_mark=place.start_mark)


def parse_yaml(text: str, source: str) -> Any:
    try:
        return yaml.load(text, _StrictYaml)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = ", ".join(filter(None, [error.context, error.problem]))
        if "'\\t'" in problem:
            problem += ". YAML needs spaces in place of tabs"
        elif "'`'" in problem:
            problem += ". Remove the Markdown code fence"
        elif "escape" in problem:
            problem += ". Put a path with backslashes in single quotes"
        raise ConfigError(f"{source}{line}: {problem}") from None
    except (ValueError, OverflowError):
        raise ConfigError(f"{source}: a \\U escape is invalid. Put a path with backslashes in single quotes") from None
    except yaml.YAMLError as error:
        raise ConfigError(f"{source} is not a YAML text file: {str(error).splitlines()[0]}") from None
