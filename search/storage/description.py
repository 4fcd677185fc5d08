"""The description of a search that its MLflow parent run holds, so that later commands need none of its input files."""

import hashlib
import io
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from model.data.examples import Examples
from model.data.ragged import ragged
from model.tasks import new_task
from model.tasks.base import Task
from model.utils.user_code import Requirement
from model.utils.yaml_file import dump_yaml
from search.space.sections import SearchSettings
from search.trials.objectives import Objectives
from search.trials.range_ends import SearchedRange, searched_ranges

if TYPE_CHECKING:
    from search.space.inputs import Inputs

FOLDER = "search"
WITH_TEXTS = "texts"
"""The folder among a search's local artifacts that has the whole description, where MLflow's lacks the texts."""


@dataclass(frozen=True)
class Description:
    """A search's space, its tasks, their baseline scores, and their labelled dev and test rows."""

    space: dict[str, Any] = field(default_factory=dict)
    tasks: list[Task] = field(default_factory=list)
    baselines: dict[str, float] = field(default_factory=dict)
    paths: dict[str, str | None] = field(default_factory=dict)
    """`tasks`, `data_dir` and `encoders`. A relative path starts from the folder where the search ran."""
    rows: dict[str, dict[str, Examples]] = field(default_factory=dict)
    """The examples by split (`dev` or `test`), then by task."""
    code: list[Requirement] = field(default_factory=list)
    """The user's own components that the search uses."""
    upload_texts: bool = False
    """Whether the user asked for the rows' texts to be sent to a remote store. It is not stored."""
    withheld_test_digest: str | None = None
    """Set if the rows lack their texts, to the `test_digest` that they had with them."""
    digests: dict[tuple[str, str], str] = field(default_factory=dict)
    """Each `Examples.digest` by task and split, for MLflow's data sets. It is not stored."""
    ranges: list[SearchedRange] = field(default_factory=list)
    """The space's ranges, with any `auto` resolved. Earlier releases did not store them."""
    folds: int = 0
    """Above 0, the dev rows are training rows too, and their predictions are out of fold."""

    @property
    def has_texts(self) -> bool:
        return self.withheld_test_digest is None

    def without_texts(self) -> "Description":
        """A copy whose rows have only their numbers and labels."""
        rows = {
            split: {
                task: replace(examples, texts=[()] * len(examples), side=None) for task, examples in by_task.items()
            }
            for split, by_task in self.rows.items()
        }
        return replace(self, rows=rows, withheld_test_digest=self.test_digest)

    @property
    def max_dev_rows(self) -> int | None:
        given = self._setting("max_dev_rows")
        return None if given is None else int(given)

    @property
    def objectives(self) -> Objectives:
        return Objectives(self._setting("objectives"), self.tasks)

    @property
    def serve_on(self) -> str:
        return str(self._setting("serve_on"))

    def _setting(self, key: str) -> Any:
        return (self.space.get("search") or {}).get(key, SearchSettings.model_fields[key].default)

    @property
    def fewest_dev_rows(self) -> int:
        return min(map(len, self.rows["dev"].values()))

    @cached_property
    def dev_prediction_counts(self) -> dict[str, int]:
        """How many dev predictions a trial stores, by task. A few-shot task has one for each query of each episode."""
        return {task.name: len(task.scored_rows(self.rows["dev"][task.name].labels)) for task in self.tasks}

    @property
    def test_digest(self) -> str:
        """A hash of the test texts and labels, which shows whether stored test scores still apply."""
        if self.withheld_test_digest:
            return self.withheld_test_digest
        rows = {task: [test.inputs, test.labels.tolist()] for task, test in self.rows.get("test", {}).items()}
        return hashlib.sha256(json.dumps(rows, sort_keys=True, default=np.ndarray.tolist).encode()).hexdigest()

    def files(self) -> dict[str, bytes]:
        """The content of each artifact, by its path under `FOLDER`. `from_files` reads them back."""
        tasks = [task.model_dump() for task in self.tasks]
        facts: dict[str, Any] = {"space": self.space, "tasks": tasks, "baselines": self.baselines, "paths": self.paths}
        if self.code:
            facts["code"] = self.code
        if self.ranges:
            facts["ranges"] = [asdict(searched) for searched in self.ranges]
        if self.folds:
            facts["folds"] = self.folds
        if self.withheld_test_digest:
            facts["withheld_test_digest"] = self.withheld_test_digest
        files = {"search.json": json.dumps(facts, indent=2).encode(), "space.yaml": dump_yaml(self.space).encode()}
        for split, by_task in self.rows.items():
            files |= {f"{split}/{task}.parquet": _as_parquet(rows) for task, rows in by_task.items()}
        return files

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> "Description":
        facts = json.loads(files["search.json"])
        rows: dict[str, dict[str, Examples]] = {}
        for path in map(Path, files):
            if path.suffix == ".parquet":
                rows.setdefault(path.parent.as_posix(), {})[path.stem] = _from_parquet(files[path.as_posix()])
        return cls(
            space=facts["space"],
            tasks=[new_task(**task) for task in facts["tasks"]],
            baselines=facts["baselines"],
            paths=facts["paths"],
            rows=rows,
            code=facts.get("code", []),
            withheld_test_digest=facts.get("withheld_test_digest"),
            ranges=[SearchedRange(**searched) for searched in facts.get("ranges", [])],
            folds=facts.get("folds", 0),
        )

    @classmethod
    def from_folder(cls, folder: Path) -> "Description":
        files = (file for file in folder.rglob("*") if file.is_file())
        return cls.from_files({file.relative_to(folder).as_posix(): file.read_bytes() for file in files})


def describe(inputs: "Inputs") -> Description:
    space = inputs.space
    paths = {"tasks": space.tasks_file, "data_dir": inputs.data_dir, "encoders": space.encoder_base}
    rows = {
        "dev": {item.task.name: item.dev for item in inputs.data},
        "test": {item.task.name: item.test for item in inputs.data if item.test},
    }
    named = {key: str(path) if path else None for key, path in paths.items()}
    content = space.content | ({"imports": space.imports} if space.imports else {})
    digests = {
        (item.task.name, split): examples.digest()
        for item in inputs.data
        for split, examples in {"train": item.train, "extra": item.extra, "dev": item.dev}.items()
        if examples
    }
    return Description(
        content,
        inputs.tasks,
        inputs.baselines,
        named,
        rows,
        inputs.code,
        space.search.upload_texts,
        digests=digests,
        ranges=searched_ranges(inputs),
        folds=inputs.folds,
    )


def _as_parquet(examples: Examples) -> bytes:
    texts = pd.DataFrame(examples.texts).add_prefix("text_")
    texts = texts.join(pd.DataFrame(examples.side).add_prefix("side_"))
    labels = ragged(examples.labels) if examples.labels.ndim > 1 else examples.labels
    return texts.assign(row=examples.rows, label=labels).to_parquet(index=False)


def _from_parquet(content: bytes) -> Examples:
    frame = pd.read_parquet(io.BytesIO(content))
    columns = [column.tolist() for _, column in frame.filter(like="text_").items()]
    texts: list[tuple[str, ...]] = list(zip(*columns, strict=True)) if columns else [()] * len(frame)
    labels = frame["label"].to_numpy()
    is_matrix = labels.dtype == object and labels[0].dtype == bool  # a multi-label task's
    side = list(zip(*(column.tolist() for _, column in frame.filter(like="side_").items()), strict=True))
    return Examples(texts, np.stack(list(labels)) if is_matrix else labels, frame["row"].to_numpy(), side=side or None)
