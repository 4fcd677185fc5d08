"""Turns the nested JSON of annotation tools into flat rows."""

from typing import Any

NOT_ANNOTATED = "null"
"""The label cell of a text that nobody has annotated. An empty cell would say that it has no labels."""
VERDICT, VERDICTS = "answer", {"accept", "reject", "ignore", ""}
"""The column in which Prodigy says whether a row's label is right, and what it may say."""


def is_spacy_example(value: Any) -> bool:
    """Whether the value is `[text, {"entities": ...}]`, as spaCy's training data has it."""
    return isinstance(value, list) and len(value) == 2 and isinstance(value[0], str) and isinstance(value[1], dict)


def flattened(record: Any) -> Any:
    """A spaCy example or a Label Studio task as an object of columns. Anything else is returned as it is."""
    if is_spacy_example(record):
        return {"text": record[0]} | record[1]
    match record:
        case {"data": dict(data), "annotations": list(annotations)}:
            return data | _results_of(annotations) | record
        case {"answer": "reject" | "ignore", "text": _}:  # in Prodigy
            return record | {"spans": NOT_ANNOTATED}
    return record


def _results_of(annotations: list[Any]) -> dict[str, Any]:
    """The spans and the choices of the first annotation that was not cancelled."""
    for annotation in annotations:
        match annotation:
            case {"result": list(results)} if not annotation.get("was_cancelled"):
                values = [each.get("value") for each in results if isinstance(each, dict)]
                found = [value for value in values if isinstance(value, dict)]
                choices = [choice for value in found for choice in value.get("choices", ())]
                return {"spans": [value for value in found if "labels" in value], "choices": choices}
    return dict.fromkeys(("spans", "choices"), NOT_ANNOTATED)
