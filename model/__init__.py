"""Multi-task BERT in plain PyTorch.

`load` opens a model folder, `few_shot` classifies from a few examples, and `register` adds components of your own.
Each imports torch only when it is first used, so that a command's `--help` is quick.
"""

from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from model.errors import InputError
from model.version import __version__

if TYPE_CHECKING:
    from model import register
    from model.fewshot.classifier import FewShotClassifier
    from model.predictor import Predictor

__all__ = ["InputError", "__version__", "few_shot", "load", "register"]


def __getattr__(name: str) -> Any:
    if name == "register":
        return import_module("model.register")
    raise AttributeError(f"module 'model' has no attribute {name!r}")


def load(folder: str | Path, device: str | None = None) -> "Predictor":
    """Open a model folder, single or ensemble. It needs no network, and runs no code from the folder.

    Args:
        folder: What `search.ensemble`, `search.distill` or `Predictor.save` wrote.
        device: `cpu`, `cuda`, or one GPU as in `cuda:1`. Left out, it is a GPU where there is one.
    """
    from model.predictor import load_predictor

    return load_predictor(Path(folder).expanduser(), device)


def few_shot(
    source: str | Path,
    texts: Iterable[str],
    labels: Iterable[object],
    task: str | None = None,
    device: str | None = None,
) -> "FewShotClassifier":
    """A classifier for the classes of these examples. It needs no training.

    Args:
        source: A model folder, or a pretrained encoder's Hub name or folder.
        texts: A few examples of each class.
        labels: The class of each text.
        task: The few-shot task to use, if the model has several.
        device: As for `load`.
    """
    from model.fewshot.classifier import FewShotClassifier, checked_support
    from model.fewshot.embedder import open_embedder

    support = checked_support(texts, labels)
    return FewShotClassifier(open_embedder(source, task, device), support)
