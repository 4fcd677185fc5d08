"""Predicts with the ONNX files in this folder. It needs onnxruntime and tokenizers alone.

from onnx_predict import OnnxModel

OnnxModel("this folder").predict(["A text."], "a task")  # for a pair task, [("A text.", "Another.")]
"""

import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnxruntime import InferenceSession
from tokenizers import Tokenizer

BATCH_SIZE = 64


def _pandas() -> Any:
    """The pandas module if the caller has imported it, or else None. It need not be installed."""
    return sys.modules.get("pandas")


def _text(cell: Any) -> str:
    missing = _pandas().isna(cell) if _pandas() else cell is None or cell != cell
    # The round trip replaces half of an emoji, which no tokenizer takes.
    return "" if missing else str(cell).encode("utf-16", "surrogatepass").decode("utf-16", "replace").strip()


class OnnxModel:
    """An exported model or ensemble. Each graph is loaded when it is first used."""

    def __init__(self, folder: str | Path) -> None:
        self._folder = Path(folder)
        self._manifest = json.loads((self._folder / "export.json").read_bytes())
        self._loaded: dict[str, tuple[Tokenizer, InferenceSession]] = {}

    def predict(self, examples: Iterable[Any], task: str) -> Any:
        """A list with a label or a value per example, and None where a text is empty or missing.

        A pandas Series, or a DataFrame with the task's columns, gets a Series with the same index.
        """
        if isinstance(examples, str):
            raise TypeError("Give a list of examples, not one string.")
        rows = self._rows(examples, task)
        complete = [index for index, row in enumerate(rows) if all(row)]
        decided: dict[int, Any] = {}
        for start in range(0, len(complete), BATCH_SIZE):
            batch = complete[start : start + BATCH_SIZE]
            decided.update(zip(batch, self._decide([rows[index] for index in batch], task), strict=True))
        answers, pandas = [decided.get(index) for index in range(len(rows))], _pandas()
        if pandas and isinstance(examples, (pandas.Series, pandas.DataFrame)):
            return pandas.Series(answers, examples.index, name="prediction")
        return answers

    def _rows(self, examples: Any, task: str) -> list[list[str]]:
        columns = self._manifest["tasks"][task]["text"]
        if isinstance(examples, dict) or hasattr(examples, "columns"):
            if missing := [column for column in columns if column not in examples]:
                raise ValueError(f"The task {task} reads the column {missing[0]!r}, which the DataFrame lacks.")
            examples = zip(*(examples[column] for column in columns), strict=True)
        rows = [example if isinstance(example, (tuple, list, np.ndarray)) else [example] for example in examples]
        if any(len(row) != len(columns) for row in rows):
            raise ValueError(f"An example of {task} has {len(columns)} text{'s' * (len(columns) > 1)}.")
        return [[_text(cell) for cell in row] for row in rows]

    def _decide(self, examples: Sequence[Any], task: str) -> list[Any]:
        outputs, classes = self.outputs(examples, task), self._manifest["tasks"][task]["classes"]
        mean = outputs.mean(axis=0)
        if not classes:
            return mean.tolist()
        if self._manifest["method"] == "vote":  # mean probability breaks ties
            votes = (outputs.argmax(axis=2)[..., None] == np.arange(len(classes))).sum(axis=0)
            mean = np.where(votes == votes.max(axis=1, keepdims=True), mean, -1)
        return [classes[index] for index in mean.argmax(axis=1)]

    def outputs(self, examples: Sequence[Any], task: str) -> np.ndarray:
        """Each member's outputs for one batch, shaped (members, examples, classes) or (members, examples)."""
        rows, members = self._rows(examples, task), self._manifest["tasks"][task]["members"]
        distinct = {member["graph"]: member for member in members}
        given = {graph: self._run(member, rows) for graph, member in distinct.items()}
        return np.stack([given[member["graph"]] for member in members])

    def _run(self, member: dict[str, Any], rows: list[Any]) -> np.ndarray:
        if member["graph"] not in self._loaded:
            tokenizer = Tokenizer.from_file(str(self._folder / member["tokenizer"]))
            tokenizer.encode_special_tokens = True  # a "[SEP]" typed by a user is text
            self._loaded[member["graph"]] = tokenizer, InferenceSession(self._folder / member["graph"])
        tokenizer, session = self._loaded[member["graph"]]
        if member["reads"] == "pairs":
            encodings = tokenizer.encode_batch([tuple(row) for row in rows])
        else:  # all the first texts, then any second ones
            encodings = tokenizer.encode_batch([text for side in zip(*rows, strict=True) for text in side])
        fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
        inputs = {
            needed.name: np.array([getattr(encoding, fields[needed.name]) for encoding in encodings], dtype=np.int64)
            for needed in session.get_inputs()
        }
        return session.run(None, inputs)[0]
