"""The base class of every config, and markers for a key's allowed values and for when it applies."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, GetCoreSchemaHandler, TypeAdapter, ValidationError
from pydantic_core import CoreSchema, core_schema

from model.errors import InputError, suggest
from model.utils.user_code import HOW_TO_ADD

Values = Mapping[str, Any]
Marker = TypeVar("Marker")
_STORED = "stored"


@dataclass(frozen=True, eq=False)
class OneOf:
    """Marks a key whose value is a name from `table`. `needs` gives, per name, the values that other keys must have."""

    table: Collection[str]
    needs: Mapping[str, Mapping[str, Collection[str]]] | None = None
    extensible: bool = False
    """Users may register more names. A stored config may then have one that this process lacks."""

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.with_info_before_validator_function(self._check, handler(source))

    def _check(self, value: object, info: core_schema.ValidationInfo) -> object:
        if not isinstance(value, str) or not (value in self.table or (self.extensible and info.context == _STORED)):
            advice = f" {HOW_TO_ADD}" if self.extensible else ""
            raise ValueError(f"{value!r} is not an option. {suggest(value, self.table)}{advice}")
        return value


@dataclass(frozen=True)
class Applies:
    """Marks a key that has an effect only when `test` holds for the keys above it. `when` says so in words."""

    when: str
    test: Callable[[Values], object]


class Settings(BaseModel):
    """An immutable config that rejects unknown keys, with errors that name the key and say what it means."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @classmethod
    def stored(cls, content: Values) -> Self:
        """Rebuild a config from its `model_dump`, allowing custom components that this process hasn't registered."""
        return cls.model_validate(content, context=_STORED)

    @classmethod
    def parse(cls, content: object, place: str) -> Self:
        """Build a config from a user's mapping. `place` says in errors where the mapping came from."""
        if not isinstance(content, dict):
            raise InputError(f"{place}: expected `key: value` lines with keys from: {', '.join(cls.model_fields)}.")
        checked = {key: cls.check(key, value, f"{place}.{key}") for key, value in content.items()}
        for key, field in cls.model_fields.items():
            if field.is_required() and key not in checked:
                raise InputError(f"{place}: add the key {key!r}. {field.description}")
        return cls(**checked)

    @classmethod
    def check(cls, key: str, value: object, place: str) -> Any:
        """Validate one value, and return it as the key's type. `place` names the key in the error."""
        if key not in cls.model_fields:
            raise InputError(f"{place}: unknown key. {suggest(key, cls.model_fields)}")
        field = cls.model_fields[key]
        if isinstance(value, bool) and field.annotation not in (bool, bool | None):
            raise InputError(f"{place}: true and false are not values of this key. {field.description}")
        try:
            return _adapter(cls, key).validate_python(value)
        except ValidationError as error:
            problem = error.errors()[0]
            if problem["type"] == "value_error":
                raise InputError(f"{place}: {problem['ctx']['error']}") from error
            expected = problem["msg"].split(", unable")[0].replace("Input should", "it should")
            raise InputError(f"{place}: got {value!r}, but {expected}. {field.description}") from error

    @classmethod
    def marker(cls, key: str, kind: type[Marker]) -> Marker | None:
        """The key's annotation of this kind, such as `OneOf` or `Applies`, if it has one."""
        return next((item for item in _markers(cls, key) if isinstance(item, kind)), None)

    @classmethod
    def applies(cls, key: str, values: Values) -> bool:
        """Whether the key has an effect, given the values of the keys above it."""
        condition = cls.marker(key, Applies)
        return condition is None or bool(condition.test(values))

    @classmethod
    def conflict(cls, values: Values) -> str | None:
        """Why these values can't go together, if they can't. `values` holds only keys that apply."""
        for key in cls.model_fields:
            options = cls.marker(key, OneOf)
            if key in values and options and options.needs:
                for other, allowed in options.needs.get(values[key], {}).items():
                    if values.get(other) not in allowed:
                        return f"`{key}: {values[key]}` needs `{other}` to be {' or '.join(allowed)}"
        return None

    def in_effect(self, context: Values) -> dict[str, Any]:
        """The keys that apply, with their values."""
        values: dict[str, Any] = {}
        for key, value in self:
            if self.applies(key, {**context, **values}):
                values[key] = value
        return values


@cache
def _markers(settings: type[Settings], key: str) -> list[Any]:
    return settings.model_fields[key].metadata


@cache
def _adapter(settings: type[Settings], key: str) -> TypeAdapter[Any]:
    field = settings.model_fields[key]
    kind: Any = Annotated[field.annotation, *field.metadata, None]
    return TypeAdapter(kind, config=ConfigDict(allow_inf_nan=False))
