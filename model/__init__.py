"""Multi-task BERT in plain PyTorch. `load` opens a model folder, single or ensemble."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from model.predictor import Predictor
    from model.proto.classifier import FewShotClassifier


def load(folder: str | Path, device: str | None = None) -> "Predictor":
    """Open a model folder. It needs no network. `device` defaults to a GPU where there is one."""
    from model.bundle import read_model  # here, so that a command's --help doesn't wait for torch

    return read_model(Path(folder), device)


def few_shot(
    source: str | Path,
    texts: Iterable[str],
    labels: Iterable[object],
    task: str | None = None,
    device: str | None = None,
) -> "FewShotClassifier":
    """A classifier for the classes of these examples. `source` is a model folder or a pretrained encoder."""
    from model.proto.classifier import FewShotClassifier, checked_support
    from model.proto.embedder import open_embedder

    support = checked_support(texts, labels)
    return FewShotClassifier(open_embedder(source, task, device), support)
