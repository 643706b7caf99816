"""The base of the option models, which turns pydantic's reports into ConfigErrors."""

import inspect
import reprlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Annotated, Any, Self, TypeVar

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails

from streamer.errors import ConfigError, suggestion

Function = TypeVar("Function", bound=Callable[..., Any])


def plain_number(value: Any) -> Any:
    if isinstance(value, bool | np.bool_):
        raise ValueError(f"expected a number, found {value}")
    if isinstance(value, str):
        for number in (int, float):
            with suppress(ValueError):
                return number(value)
    return value.item() if isinstance(value, np.generic) else value


def is_whole(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


Integer = Annotated[int, BeforeValidator(plain_number)]
Real = Annotated[float, BeforeValidator(plain_number)]


class Options(BaseModel):
    """A frozen set of options that refuses unknown names."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, coerce_numbers_to_str=True, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, Mapping):
            for key in values:
                if key not in cls.model_fields:
                    hint = suggestion(str(key), cls.model_fields)
                    hint = hint or f" The options are: {', '.join(cls.model_fields)}."
                    raise ValueError(f"unknown option {key!r}.{hint}")
        return values

    def given(self) -> dict[str, Any]:
        """The options that weren't left to their defaults. For some, that makes a difference."""
        return {name: value for name, value in self if name in self.model_fields_set}

    @classmethod
    def checked(cls, values: Mapping[str, Any], source: str | None = None) -> Self:
        """Validate `values`; `source` names the file that they came from."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problems = "; ".join(_describe(problem) for problem in error.errors())
            raise ConfigError(f"{source}: {problems}" if source else problems) from None


def _describe(problem: ErrorDetails) -> str:
    if problem["type"] == "value_error":
        message = str(problem["ctx"]["error"])
    elif problem["type"] == "missing":
        message = "this is required"
    elif problem["type"] == "model_type":
        message = f"expected a mapping of options, found {reprlib.repr(problem['input'])}"
    else:
        expected = problem["msg"].replace("Input should be", "expected")
        message = f"{expected}, found {reprlib.repr(problem['input'])}"
    place = ".".join(str(part) for part in problem["loc"])
    return f"{place}: {message}" if place else message


def takes_options(model: type[Options]) -> Callable[[Function], Function]:
    """Show a model's fields in place of `**options` in `help` and `inspect.signature`."""

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        named = {name: p for name, p in signature.parameters.items() if p.kind is not p.VAR_KEYWORD}
        options = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=field.default)
            for name, field in model.model_fields.items()
            if name not in named
        ]
        function.__signature__ = signature.replace(  # type: ignore[attr-defined]
            parameters=[*named.values(), *options]
        )
        return function

    return decorate
