"""Predicts with the ONNX files in this folder. It needs onnxruntime and tokenizers alone.

from onnx_predict import OnnxModel

OnnxModel("this folder").predict(["A text."], "a task")  # for a pair task, [("A text.", "Another.")]
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnxruntime import InferenceSession
from tokenizers import Tokenizer

BATCH_SIZE = 64


class OnnxModel:
    def __init__(self, folder: str | Path) -> None:
        self._folder = Path(folder)
        self._manifest = json.loads((self._folder / "export.json").read_bytes())
        self._loaded: dict[str, tuple[Tokenizer, InferenceSession]] = {}

    def predict(self, examples: Sequence[Any], task: str) -> list[Any]:
        """A label or a value per example."""
        if isinstance(examples, str):
            raise TypeError("Give a list of examples, not one string.")
        batches = (examples[start : start + BATCH_SIZE] for start in range(0, len(examples), BATCH_SIZE))
        return [answer for batch in batches for answer in self._decide(batch, task)]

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
        """Each member's class probabilities or values, for one batch."""
        rows = [[example] if isinstance(example, str) else example for example in examples]
        rows = [[text.strip() for text in row] for row in rows]
        members, columns = (self._manifest["tasks"][task][key] for key in ("members", "text"))
        if any(len(row) != len(columns) for row in rows):
            raise ValueError(f"An example of {task} has {len(columns)} text{'s' * (len(columns) > 1)}.")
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
