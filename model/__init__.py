"""Multi-task BERT in plain PyTorch. `load` opens a model folder, single or ensemble."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from model.predictor import Predictor


def load(folder: str | Path, device: str | None = None) -> "Predictor":
    """Open a model folder. It needs no network. `device` defaults to a GPU where there is one."""
    from model.bundle import read_model  # here, so that a command's --help doesn't wait for torch

    return read_model(Path(folder), device)
