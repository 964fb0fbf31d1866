"""Reading a YAML file into a model, with errors that name the line."""

import difflib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails, PydanticCustomError
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from stager.errors import Cause, StagerError, from_os
from stager.units import parse_duration, parse_size


def _absolute(path: str) -> str:
    """The message is cut short, as people paste a token where its file belongs."""
    if not os.path.isabs(path) or not path.isprintable():
        raise ValueError(f"'{path[:30]}{'...' * (len(path) > 30)}' must be an absolute path")
    return "/" + os.path.normpath(path).lstrip("/")


def _parsed(parse: Callable[[str], float]) -> BeforeValidator:
    return BeforeValidator(lambda value: parse(str(value)))


AbsolutePath = Annotated[str, AfterValidator(_absolute)]
Size = Annotated[int, _parsed(parse_size)]
Duration = Annotated[float, _parsed(parse_duration)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$", max_length=64)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        known = list(cls.model_fields)
        if not isinstance(data, dict):
            raise ValueError(f"expected 'key: value' lines, with keys from: {', '.join(known)}")
        for key in data:
            if key not in known:
                close = difflib.get_close_matches(str(key).lower(), known, n=1)
                mend = f"did you mean '{close[0]}'?" if close else f"use one of: {', '.join(known)}"
                raise PydanticCustomError("key", "unknown key '{key}'; {mend}", {"key": key, "mend": mend})
        return data

    @classmethod
    def load(cls, path: Path) -> Self:
        return _load(path, cls)


S = TypeVar("S", bound=Section)


def _load(path: Path, model: type[S]) -> S:
    try:
        document = YAML().load(path)
        return model.model_validate(document)
    except OSError as error:
        raise from_os(error, "read", str(path)) from None
    except MarkedYAMLError as error:
        problem = f"line {error.problem_mark.line + 1}: {error.problem}; this is not valid YAML"
    except (YAMLError, RecursionError):
        problem = "not YAML; save it as UTF-8 text"
    except ValidationError as error:
        problem = " | ".join(_describe(document, detail) for detail in error.errors()[:5])
    raise StagerError(Cause.BAD_INPUT, f"{path}: {problem}")


_MENDS = {"missing": "missing; add it", "tuple_type": "write a list, like [a, b]"}


def _describe(document: object, detail: ErrorDetails) -> str:
    line = 0
    for key in (*detail["loc"], detail.get("ctx", {}).get("key")):
        if not isinstance(document, CommentedMap) or key not in document:
            break
        # A key that came from a `<<` merge has no position of its own.
        line = (document.lc.data or {}).get(key, [line])[0]
        document = document[key]
    where = ".".join(map(str, detail["loc"]))
    message = _MENDS.get(detail["type"], detail["msg"].removeprefix("Value error, "))
    # Rules between sections belong to no one line.
    place = f"line {line + 1}" if where or detail["type"] == "key" else ""
    return ": ".join(filter(None, (place, where, message)))
