"""Reads YAML 1.2, where `1e-5` is a number and `no` is a word."""

import io
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from model.errors import InputError

MAX_BYTES = 200_000
MAX_DEPTH = 32
MAX_VALUES = 100_000


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML file whose top level is a mapping, within the limits on size and depth."""
    if not path.is_file():
        raise InputError(f"{path}: there is no such file.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES:,} bytes, the limit for a YAML file.")
    content = parse_yaml(path.read_bytes(), str(path))
    if not isinstance(content, dict):
        raise InputError(f"{path}: expected `key: value` lines.")
    return content


def parse_yaml(text: str | bytes, place: str) -> Any:
    reader = YAML(typ="safe", pure=True)
    reader.max_depth = MAX_DEPTH
    try:
        content = reader.load(text)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{place}{line}: {' '.join(str(error.problem).split())[:300]}.") from error
    except (YAMLError, ValueError, TypeError) as error:
        raise InputError(f"{place} can't be read as YAML in UTF-8: {str(error).splitlines()[0]}") from error
    return _expand_aliases(content, place)


def dump_yaml(content: Any) -> str:
    writer = YAML(typ="safe", pure=True)
    text = io.StringIO()
    writer.representer.sort_base_mapping_type_on_output = False
    writer.dump(content, text)
    return text.getvalue()


def _expand_aliases(content: Any, place: str) -> Any:
    """A copy that shares nothing, so that changing one key leaves its aliases alone."""
    count = 0

    def copy(value: Any, depth: int) -> Any:
        nonlocal count
        count += 1
        if count > MAX_VALUES or depth > MAX_DEPTH:
            raise InputError(f"{place}: its aliases expand past {MAX_VALUES:,} values or {MAX_DEPTH} levels.")
        if isinstance(value, dict):
            return {str(key): copy(inner, depth + 1) for key, inner in value.items()}
        if isinstance(value, list):
            return [copy(inner, depth + 1) for inner in value]
        return value

    return copy(content, 0)
