"""Turns the nested JSON of annotation tools into flat rows."""

from typing import Any

NOT_ANNOTATED = "null"
"""The label cell of a text that nobody has annotated. An empty cell would say that it has no labels."""


def is_spacy_example(value: Any) -> bool:
    """Whether the value is `[text, {"entities": ...}]`, as spaCy's training data has it."""
    return isinstance(value, list) and len(value) == 2 and isinstance(value[0], str) and isinstance(value[1], dict)


def flattened(record: Any) -> Any:
    """A spaCy example or a Label Studio task as an object of columns. Anything else is returned as it is."""
    if is_spacy_example(record):
        return {"text": record[0]} | record[1]
    match record:
        case {"data": dict(data), "annotations": list(annotations)}:
            return {"label": _label_of(annotations)} | data | record
    return record


def _label_of(annotations: list[Any]) -> Any:
    """The spans or the choices of the first annotation that was not cancelled."""
    for annotation in annotations:
        match annotation:
            case {"result": list(results)} if not annotation.get("was_cancelled"):
                values = [each["value"] for each in results if isinstance(each, dict) and "value" in each]
                values = [value for value in values if isinstance(value, dict)]
                spans = [value for value in values if "labels" in value]
                return spans or [choice for value in values for choice in value.get("choices", ())]
    return NOT_ANNOTATED
