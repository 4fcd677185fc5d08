"""Prediction speed with BERT-base, from raw Quora pairs, beside sentence-transformers' CrossEncoder."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.common import ENCODERS, MAX_LENGTH, SAME_MODEL, Line, ratio, read_pairs, spread
from model.bundle import Member
from model.config import TaskConfig, TrialConfig
from model.encoder.pretrained import load_pretrained
from model.hardware.devices import DTYPES, choose_device, choose_precision
from model.network import Network
from model.predictor import Predictor
from model.tasks.classification import Classification

_PAIRS = 5_000
_TRIAL_STRIDE = 8
_BATCH_SIZES = (16, 32, 64, 128)


def measure(data_dir: Path, rounds: int) -> list[Line]:
    from sentence_transformers import CrossEncoder

    pairs = [row[:2] for row in read_pairs(data_dir / "cs224n/quora-dev.csv")[:_PAIRS]]
    device = choose_device()
    pretrained = load_pretrained(ENCODERS["base"])
    task = Classification(name="task", text=["a", "b"], classes=["0", "1"])
    network = Network(pretrained.build(), [task], TrialConfig(task={"task": TaskConfig(**SAME_MODEL)}))
    ours = Predictor([Member(network.to(device), pretrained.vocabulary)])
    dtype = DTYPES[choose_precision("auto", device)]
    peer = CrossEncoder(ENCODERS["base"], num_labels=2, max_length=MAX_LENGTH, model_kwargs={"dtype": dtype})

    def speed(predict: Callable[..., object], texts: list[tuple[str, str]]) -> float:
        started = time.perf_counter()
        predict(texts)
        return len(texts) / (time.perf_counter() - started)

    for predict in (ours.predict, peer.predict):
        predict(pairs[:64])
    best = max(_BATCH_SIZES, key=lambda size: speed(partial(peer.predict, batch_size=size), pairs[::_TRIAL_STRIDE]))
    parts = (pairs[start::rounds] for start in range(rounds))
    timings = [(speed(ours.predict, part), speed(partial(peer.predict, batch_size=best), part)) for part in parts]
    own, other = zip(*timings, strict=True)
    return [
        (f"Prediction, BERT-base, {_PAIRS:,} pairs", "1.2x CrossEncoder", f"{ratio(own, other):.2f}x"),
        ("  pairs a second", "", f"ours {spread(own)}; CrossEncoder at batch size {best} {spread(other)}"),
    ]
