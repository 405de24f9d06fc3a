"""Typed settings, whose mistakes are told in the user's terms."""

import json
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from clinray.runtime.errors import UserError, did_you_mean
from clinray.runtime.files import Location

Seed = Annotated[int, Field(ge=0, lt=2**31)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)
    unused: ClassVar[frozenset[str]] = frozenset()  # inherited keys that would do nothing

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        known = [key for key in cls.model_fields if key not in cls.unused]
        for key in given if isinstance(given, Mapping) else ():
            if key not in known:
                cure = did_you_mean(str(key), known) or f" The keys here are: {', '.join(known)}."
                raise ValueError(f"unknown key '{key}'.{cure}")
        return given

    @field_validator("*", mode="wrap")
    @classmethod
    def _as_typed(cls, given: Any, validate: Callable[[Any], Any]) -> Any:
        """People type a list of one without its brackets, and keywords with capitals."""
        try:
            return validate(given)
        except ValidationError as error:
            fault = error.errors()[0]["type"]
            if isinstance(given, str) and fault == "tuple_type":
                return cls._as_typed([given], validate)
            if isinstance(given, str) and fault == "literal_error":
                return validate(given.lower())
            if isinstance(given, list) and fault == "literal_error":
                return validate([str(keyword).lower() for keyword in given])
            raise

    @classmethod
    def parse(cls, given: Any, source: str) -> Self:
        """Validate `given`, which the user knows as `source`."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            faults = [_explain(fault, source) for fault in error.errors()]
            raise UserError("\n".join(faults)) from None

    @classmethod
    def read(cls, file: Location) -> Self:
        """From a JSON file that clinray wrote."""
        return cls.parse(json.loads(file.read_bytes()), str(file))


def nested(given: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`given`, changed in place by dotted keys such as `model.epochs`."""
    for key, value in changes.items():
        *sections, last = key.split(".")
        section = given
        for name in sections:
            if not isinstance(section.get(name), dict):
                section[name] = {}
            section = section[name]
        section[last] = value
    return given


def _explain(fault: Mapping[str, Any], source: str) -> str:
    key = ".".join(map(str, fault["loc"]))
    message = {
        "missing": "this key is required. Add it.",
        "model_type": "expected keys with values, as in {key: value}.",
    }.get(fault["type"], fault["msg"].removeprefix("Value error, "))
    return ": ".join(filter(None, [source, key, message]))
