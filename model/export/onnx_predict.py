"""Predicts with the ONNX files in this folder. It needs onnxruntime and tokenizers alone.

from onnx_predict import OnnxModel

OnnxModel("this folder").predict(["A text."], "a task")  # for a pair task, [("A text.", "Another.")]
"""

import ast
import base64
import json
import math
import re
import sys
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from onnxruntime import InferenceSession
from tokenizers import Regex, Tokenizer, pre_tokenizers

BATCH_SIZE = 64
MOST_WINDOWS = 16
_TOKEN_LIST = re.compile(r"""\s*\[\s*['"].*['"]\s*\]\s*|\[\]""", re.DOTALL)
_QUOTED = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\"""")
Ids = list[list[int]]
"""The token ids of each of an example's one or two texts."""


def _pandas() -> Any:
    """The pandas module if the caller has imported it, or else None. It need not be installed."""
    return sys.modules.get("pandas")


def _text(cell: Any) -> str:
    missing = _pandas().isna(cell) if _pandas() else cell is None or cell != cell
    # The round trip replaces half of an emoji, which no tokenizer takes.
    return "" if missing else str(cell).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _words(cell: Any, pattern: str) -> tuple[str, list[tuple[int, int]]]:
    """A text, or a list of tokens joined by spaces, with the start and end of each word."""
    if isinstance(cell, str) and _TOKEN_LIST.fullmatch(cell):  # as JSON, Python or NumPy writes a list
        with suppress(ValueError, SyntaxError):
            cell = [ast.literal_eval(token) for token in _QUOTED.findall(cell)]
    if isinstance(cell, (tuple, list, np.ndarray)):
        tokens = list(map(_text, cell))
        ends = np.cumsum([len(token) + 1 for token in tokens]).tolist()
        return " ".join(tokens), [(end - 1 - len(token), end - 1) for token, end in zip(tokens, ends, strict=True)]
    splitter = pre_tokenizers.Split(Regex(pattern), "removed", invert=True)
    return _text(cell), [offsets for _, offsets in splitter.pre_tokenize_str(_text(cell))]


def _tempered(probabilities: np.ndarray, temperature: float) -> np.ndarray:
    scaled = (probabilities / probabilities.max(axis=1, keepdims=True)) ** (1 / temperature)
    return scaled / scaled.sum(axis=1, keepdims=True)


def _spans(probabilities: np.ndarray, about: dict[str, Any], text: str, words: list[tuple[int, int]]) -> list[Any]:
    """The entities of the likeliest valid tags. Tag 0 is outside, and type t begins at 2t + 1 and goes on at 2t + 2."""
    tags = np.arange(probabilities.shape[1])
    scores = np.log(probabilities.clip(1e-30))
    follows = (tags % 2 == 1) | (tags == 0) | (tags[:, None] == tags) | (tags[:, None] == tags - 1)  # (from, to)
    totals = np.where(follows[0], scores[0], -np.inf)
    steps = []
    for word in scores[1:]:
        options = np.where(follows, totals[:, None], -np.inf)
        totals = options.max(axis=0) + word
        steps.append(options.argmax(axis=0))
    path = [int(totals.argmax())]
    for step in reversed(steps):
        path.append(int(step[path[-1]]))
    spans: list[dict[str, Any]] = []
    calibrated = _tempered(probabilities, about.get("temperature", 1))
    for tag, (start, end), word in zip(reversed(path), words, calibrated, strict=True):
        if tag % 2:
            spans.append({"start": start, "end": end, "label": about["classes"][tag // 2], "probability": [word[tag]]})
        elif tag:
            spans[-1]["end"] = end
            spans[-1]["probability"].append(word[tag])
    return [
        span | {"text": text[span["start"] : span["end"]], "probability": round(float(np.mean(span["probability"])), 4)}
        for span in spans
    ]


def _vote(outputs: np.ndarray) -> np.ndarray:
    """The members' mean probabilities, or those of the winning voters where they overrule it. The mean breaks ties."""
    ballots = outputs.argmax(axis=2)
    mean = outputs.mean(axis=0)
    votes = (ballots[..., None] == np.arange(outputs.shape[2])).sum(axis=0)
    winners = np.where(votes == votes.max(axis=1, keepdims=True), mean, -1).argmax(axis=1)
    is_counted = (ballots == winners) | (winners == mean.argmax(axis=1))  # (members, rows)
    return outputs.mean(axis=0, where=is_counted[..., None])


def _ends(texts: Ids, room: int) -> Ids:
    """Shorten the texts to fit, the longer first. Each keeps a quarter from its start, and the rest from its end."""
    sizes = [min(len(text), room) for text in texts]
    if len(texts) == 2:
        half = (room + 1) // 2 if len(texts[0]) > len(texts[1]) else room // 2
        sizes[0] = min(sizes[0], max(room - sizes[1], half))
        sizes[1] = min(sizes[1], room - sizes[0])
    pairs = zip(texts, sizes, strict=True)
    return [text[: size // 4] + text[len(text) - size + size // 4 :] for text, size in pairs]


def _windows(texts: Ids, room: int) -> list[Ids]:
    """Evenly spaced windows over the longer text. The other text is in them all, cut to half of the room."""
    longer = max(range(len(texts)), key=lambda index: len(texts[index]))
    whole = texts[longer]
    others = [text[: room // 2] for index, text in enumerate(texts) if index != longer]
    size = min(len(whole), room - sum(map(len, others)))
    count = min(max(math.ceil(len(whole) / max(size, 1)), 1), MOST_WINDOWS)
    starts = (place * (len(whole) - size) // max(count - 1, 1) for place in range(count))
    return [[*others[:longer], whole[start : start + size], *others[longer:]] for start in starts]


def _side_features(column: dict[str, Any], cell: Any, marks: list[str]) -> list[float]:
    """A number or NaN, or a 1 for a known category. Categories are known by their CRC-32."""
    key = " ".join(unicodedata.normalize("NFC", _text(cell)).casefold().split())
    key = "" if key in marks else key
    if column["categories"] is not None:
        whole = re.fullmatch(r"([+-]?\d+)(?:[.,]0{0,2}|\.0*)", key)
        code = zlib.crc32((whole[1] if whole else key).encode(errors="replace"))
        return [code == known for known in column["categories"]]
    if not any(map(str.isdecimal, key)):
        return [math.nan]
    if isinstance(cell, str):
        mark, other = (",", ".") if column["decimal"] == "," else (".", ",")
        key = key.strip(" %$€£¥₹")
        if column["has_thousands"] and re.fullmatch(rf"-?[1-9]\d{{0,2}}([{other}]\d{{3}})+([{mark}]\d*)?", key):
            key = key.replace(other, "")
        key = "" if other in key or "_" in key else key.replace(",", ".")
    try:
        return [float(key)]
    except ValueError:
        raise ValueError(f"The column {column['name']!r} has {cell!r}. Give it as a number.") from None


def _offsets(side: dict[str, Any], rows: Sequence[Any]) -> np.ndarray:
    """What boosted trees on the side columns add to each row's scores."""
    columns = side["columns"]
    by_row = [zip(columns, row[-len(columns) :], strict=True) for row in rows]
    features = np.array([[x for pair in row for x in _side_features(*pair, side["marks"])] for row in by_row], float)
    nodes = np.frombuffer(base64.b64decode(side["trees"]), list(map(tuple, side["node"])))
    roots = np.flatnonzero(nodes["fold"] >= 0)
    reached = np.tile(nodes[roots], (len(rows), 1))  # (rows, trees)
    for _ in range(side["depth"]):
        values = np.take_along_axis(features, reached["feature"], axis=1)
        goes_left = np.where(np.isnan(values), reached["missing_goes_left"], values <= reached["threshold"])
        reached = nodes[np.where(goes_left, reached["left"], reached["right"])]
    to_outputs = nodes["output"][roots, None] == np.arange(side["outputs"])
    return (reached["value"] @ to_outputs / side["folds"]).astype(np.float32)


class OnnxModel:
    """An exported model or ensemble. Each graph is loaded when it is first used."""

    def __init__(self, folder: str | Path) -> None:
        self._folder = Path(folder)
        self._manifest = json.loads((self._folder / "export.json").read_bytes())
        self._loaded: dict[str, _Member | _Tfidf] = {}

    def predict(self, examples: Iterable[Any], task: str) -> Any:
        """A list with an answer per example, and None where there is no text or the model abstains.

        An answer is a label, a value, labels joined by `;`, or a list of spans. A pandas Series, or a DataFrame with
        the task's columns, gets a Series with the same index.
        """
        if isinstance(examples, str):
            raise TypeError("Give a list of examples, not one string.")
        about = self._manifest["tasks"][task]
        cells = self._cells(examples, task)
        has_text = all if about.get("needs_every_text", True) else any
        complete = [index for index, row in enumerate(cells) if has_text(self._texts(row, task))]
        decided: dict[int, Any] = {}
        has_windows = any(member.get("long_text") == "windows" for member in about["members"])
        size = BATCH_SIZE // MOST_WINDOWS if has_windows else BATCH_SIZE
        for start in range(0, len(complete), size):
            batch = complete[start : start + size]
            decided.update(zip(batch, self._decide([cells[index] for index in batch], task), strict=True))
        answers = [decided.get(index) for index in range(len(cells))]
        pandas = _pandas()
        if pandas and isinstance(examples, (pandas.Series, pandas.DataFrame)):
            return pandas.Series(answers, examples.index, name="prediction")
        return answers

    def outputs(self, examples: Sequence[Any], task: str) -> np.ndarray:
        """Each member's outputs for one batch, shaped (members, examples, classes) or (members, examples).

        For tagging it is (members, words, tags), with the words of all examples in turn.
        """
        return self.outputs_of_cells(self._cells(examples, task), task)

    def _cells(self, examples: Any, task: str) -> list[Any]:
        about = self._manifest["tasks"][task]
        columns = about["text"] + [column["name"] for column in about.get("side", {}).get("columns", ())]
        if isinstance(examples, dict) or hasattr(examples, "columns"):
            if "word" in about:
                columns = [name for name in (*columns, "tokens", "text") if name in examples][:1] or columns
            if missing := [column for column in columns if column not in examples]:
                raise ValueError(f"The task {task} reads the column {missing[0]!r}, which the DataFrame lacks.")
            return list(zip(*(examples[column] for column in columns), strict=True))
        forms = () if "word" in about else (tuple, list, np.ndarray)  # for tagging, a list is one text's tokens
        rows = [example if isinstance(example, forms) else [example] for example in examples]
        if any(len(row) != len(columns) for row in rows):
            noun = "cells" if "side" in about else "text" if len(columns) == 1 else "texts"
            raise ValueError(f"An example of {task} has {len(columns)} {noun}.")
        return rows

    def _texts(self, cells: Sequence[Any], task: str) -> list[str]:
        """The one or two texts that the encoder reads."""
        about = self._manifest["tasks"][task]
        if "side" in about:
            cells = cells[: -len(about["side"]["columns"])]
        if pattern := about.get("word"):
            text, words = _words(cells[0], pattern)
            return [" ".join(text[start:end].replace(" ", "\u00a0") or "\u00a0" for start, end in words)]
        first, *others = (_text(cell).strip() for cell in cells)
        return [first, " | ".join(others) if any(others) else ""] if others else [first]

    def _decide(self, rows: Sequence[Any], task: str) -> list[Any]:
        about = self._manifest["tasks"][task]
        outputs = self.outputs_of_cells(rows, task)
        mean = outputs.mean(axis=0)
        classes = about["classes"]
        if not classes:
            return mean.tolist()
        if "thresholds" in about:
            return [";".join(np.array(classes)[row]) for row in mean >= np.array(about["thresholds"] or 0.5)]
        if "word" in about:
            texts = [_words(cell, about["word"]) for (cell,) in rows]
            parts = np.split(mean, np.cumsum([len(words) for _, words in texts])[:-1])
            return [_spans(part, about, *text) for part, text in zip(parts, texts, strict=True)]
        if self._manifest["method"] == "vote":
            mean = _vote(outputs)
        calibrated = _tempered(mean, about.get("temperature", 1))
        labels = dict(zip(classes, about.get("labels", classes), strict=True))  # in the type that training had
        rival = calibrated[:, [classes.index(about["out_of_scope"])]] if "out_of_scope" in about else 0
        is_sure = (calibrated - rival).clip(0) >= about.get("least_confidence", 0)
        decided = zip(mean.argmax(axis=1), is_sure, strict=True)
        return [labels.get(classes[index] if sure[index] else about.get("out_of_scope")) for index, sure in decided]

    def outputs_of_cells(self, cells: Sequence[Any], task: str) -> np.ndarray:
        """As `outputs`, for rows that are each a list of their cells. It checks nothing."""
        rows = [self._texts(row, task) for row in cells]
        about = self._manifest["tasks"][task]
        files = [member.get("tfidf") or member["graph"] for member in about["members"]]
        for file, member in zip(files, about["members"], strict=True):
            if file not in self._loaded:
                is_tfidf = "tfidf" in member
                self._loaded[file] = _Tfidf(self._folder, member, about) if is_tfidf else _Member(self._folder, member)
        offsets = _offsets(about["side"], cells) if "side" in about else None
        given = {file: self._loaded[file].outputs(rows, offsets) for file in set(files)}
        return np.stack([given[file] for file in files])


class _Tfidf:
    """A linear model on the TF-IDF of words and word pairs, which are known by their CRC-32."""

    def __init__(self, folder: Path, about: dict[str, Any], task: dict[str, Any]) -> None:
        self._about = about
        self._task = task
        with np.load(folder / about["tfidf"], allow_pickle=False) as arrays:
            self._terms, self._idf = arrays["terms"], arrays["idf"]
            self._weight, self._bias = arrays["weight"], arrays["bias"]

    def outputs(self, rows: list[list[str]], offsets: np.ndarray | None) -> np.ndarray:
        about = self._about
        if "word" in self._task:
            sums = [self._weight[self._places(terms)].sum(axis=0) for (text,) in rows for terms in _word_terms(text)]
        else:
            sums = list(map(self._sum, rows))
        scores = np.array(sums) + self._bias + (0 if offsets is None else offsets)
        if "deviation" in about:
            return (scores[:, 0] * about["deviation"] + about["mean"]).clip(about["low"], about["high"])
        if "thresholds" in self._task:
            return (1 + np.tanh(scores / 2)) / 2
        powers = np.exp(scores - scores.max(axis=1, keepdims=True))
        return powers / powers.sum(axis=1, keepdims=True)

    def _places(self, terms: list[str]) -> np.ndarray:
        """The index of each term that the model knows."""
        hashes = np.array([zlib.crc32(term.encode(errors="replace")) for term in terms], np.uint32)
        places = self._terms.searchsorted(hashes).clip(max=len(self._terms) - 1)
        return places[self._terms[places] == hashes]

    def _sum(self, texts: list[str]) -> np.ndarray:
        """A row's weighted features. A pair's are u, v, |u - v|, u * v and the cosine."""
        counts = []
        for text in texts:
            words = re.findall(self._about["token"], text[: self._about["characters"]].lower())
            counts.append(Counter(self._places(words + list(map(" ".join, pairwise(words))))))
        places = np.array(sorted(set().union(*counts)), np.int64)
        found = np.array([[own[place] for place in places] for own in counts], float)  # (texts, terms)
        vectors = np.where(found, 1 + np.log(found.clip(1)), 0) * self._idf[places]
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-30)
        if len(texts) == 1:
            return vectors[0] @ self._weight[places]
        u, v = vectors
        blocks = enumerate([u, v, abs(u - v), u * v])
        parts = [block @ self._weight[index * len(self._terms) + places] for index, block in blocks]
        return sum(parts) + (u @ v) * self._weight[-1]


def _word_terms(text: str) -> list[list[str]]:
    """For each word: itself and its neighbours, their forms, and its first and last letters."""
    words = ["", *text.lower().split(" "), ""]
    forms = ["", *re.sub(r"[a-z]+", "a", re.sub(r"[A-Z]+", "A", re.sub(r"\d+", "0", text))).split(" "), ""]
    places = range(1, len(words) - 1)
    near = [(*words[at - 1 : at + 2], *forms[at - 1 : at + 2], words[at][:3], words[at][-3:]) for at in places]
    return [[f"{kind} {term}" for kind, term in enumerate(terms)] for terms in near]


class _Member:
    """One graph with its tokenizer."""

    def __init__(self, folder: Path, about: dict[str, Any]) -> None:
        self._about = about
        self._session = InferenceSession(folder / about["graph"])
        self._tokenizer = Tokenizer.from_file(str(folder / about["tokenizer"]))
        self._tokenizer.encode_special_tokens = True  # a "[SEP]" typed by a user is text
        if "long_text" in about:  # which the tokenizer can't cut by itself
            settings: Any = (self._tokenizer.truncation or {}) | (self._tokenizer.padding or {})
            self._max_length = settings["max_length"]
            self._pad = settings["pad_id"]
            self._tokenizer.no_truncation()
            self._tokenizer.no_padding()

    def outputs(self, rows: list[list[str]], offsets: np.ndarray | None) -> np.ndarray:
        if self._about.get("orders") == "both":
            return (self._in_order(rows, offsets) + self._in_order([row[::-1] for row in rows], offsets)) / 2
        return self._in_order(rows, offsets)

    def _in_order(self, rows: list[list[str]], offsets: np.ndarray | None) -> np.ndarray:
        extra = {} if offsets is None else {"offsets": offsets}
        long_text = self._about.get("long_text")
        is_joint = self._about["reads"] == "pairs"
        if long_text == "words":
            return np.concatenate([self._tag(text) for (text,) in rows])
        if long_text is None:
            # Unless they are read jointly: all the first texts, then any second ones.
            apart = [text for column in zip(*rows, strict=True) for text in column]
            encodings = self._tokenizer.encode_batch([tuple(row) for row in rows] if is_joint else apart)
            fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
            return self._run(
                {name: [getattr(encoding, field) for encoding in encodings] for name, field in fields.items()}, extra
            )
        examples = [[self._tokenizer.encode(text, add_special_tokens=False).ids for text in row] for row in rows]
        if long_text == "windows":
            windows = [_windows(texts, self._room(len(texts))) for texts in examples]
            counts = np.array(list(map(len, windows)))
            extra["window_shares"] = np.repeat(np.diag(1 / counts), counts, axis=1).astype(np.float32)
            examples = [window for own in windows for window in own]
        if not is_joint:
            examples = [[text] for column in zip(*examples, strict=True) for text in column]
        return self._run(self._inputs([_ends(texts, self._room(len(texts))) for texts in examples]), extra)

    def _tag(self, text: str) -> np.ndarray:
        """Each word's probabilities, from its first token in the window where that is nearest the middle."""
        encoding = self._tokenizer.encode(text, add_special_tokens=False)
        room = self._room(1)
        ids = encoding.ids
        starts = np.cumsum([0, *(len(word) + 1 for word in text.split(" ")[:-1])])
        places = np.searchsorted([end for _, end in encoding.offsets], starts, "right").clip(max=max(len(ids) - 1, 0))
        size = min(len(ids), room)
        gaps = math.ceil((len(ids) - size) / max(int(0.75 * room), 1))
        offsets = np.arange(gaps + 1) * (len(ids) - size) // max(gaps, 1)
        stride = max(len(ids) - size, 1) / max(gaps, 1)
        nearest = np.rint((places - (size - 1) / 2) / stride).astype(int).clip(0, gaps)
        parts = np.split(offsets, range(BATCH_SIZE, len(offsets), BATCH_SIZE))
        found = np.concatenate([self._run(self._inputs([[ids[at : at + size]] for at in part])) for part in parts])
        within = len(self._specials(1)[0]) + (places - offsets[nearest]).clip(0, room - 1)
        return found.reshape(len(offsets), -1, found.shape[1])[nearest, within]

    def _specials(self, texts: int) -> Ids:
        return self._about["template"]["pair" if texts == 2 else "single"]

    def _room(self, texts: int) -> int:
        return self._max_length - sum(map(len, self._specials(texts)))

    def _inputs(self, examples: list[Ids]) -> dict[str, Any]:
        """Add the special tokens and the padding."""
        rows = []
        firsts = []
        for texts in examples:
            before, between, *after = self._specials(len(texts))
            first = before + texts[0] + between
            rows.append(first + texts[1] + after[0] if after else first)
            firsts.append(len(first))
        width = max(map(len, rows))
        mask = np.arange(width) < np.array(list(map(len, rows)))[:, None]
        in_second_text = mask & (np.arange(width) >= np.array(firsts)[:, None])
        segments = np.where(in_second_text, self._about["template"]["second_segment"], 0)
        ids = [row + [self._pad] * (width - len(row)) for row in rows]
        return {"input_ids": ids, "attention_mask": mask, "token_type_ids": segments}

    def _run(self, tokens: dict[str, Any], extra: dict[str, np.ndarray] | None = None) -> np.ndarray:
        inputs = {name: np.array(values, dtype=np.int64) for name, values in tokens.items()} | (extra or {})
        return self._session.run(None, {node.name: inputs[node.name] for node in self._session.get_inputs()})[0]
