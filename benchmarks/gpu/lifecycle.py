"""What a trial goes through besides training: a resume, a lack of memory, and prediction from its folder."""

import re
import resource
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load, save

import model
from benchmarks.gpu.comparison import agreement, new_run
from benchmarks.gpu.synthetic import DUPLICATES, GRADES, SIMILARITY, random_task, random_texts, vocabulary
from benchmarks.gpu.workers import Failed, Skipped
from model.bundle import save_model
from model.hardware.devices import choose_precision, release_memory

# Rows in a batch, and the bytes that it may use: well under half of what it needs.
_TOO_LARGE = {"cpu": (128, 32 * 2**20), "cuda": (2048, 256 * 2**20)}


def check_resume(device: str, precision: str, path: str) -> str:
    settings = {"precision": precision, "steps": 8, "dropout": 0.1, "averaging": 0.5, "path": path}
    first, second, unbroken = (new_run(device, settings) for _ in range(3))
    for _ in range(3):
        first.trainer.advance()
    checkpoint = save({name: tensor.cpu() for name, tensor in first.trainer.state_dict().items()})
    second.trainer.load_state_dict(load(checkpoint))
    return agreement(second.finish(), unbroken.finish(), precision)


def check_out_of_memory(device: str) -> str:
    rows, room = _TOO_LARGE[device]
    settings = {"precision": "fp32", "steps": 2, "batch_size": rows}
    data = [random_task(DUPLICATES, rows, words=40)]
    new_run(device, {"precision": "fp32"}).finish()  # the libraries take their workspaces
    short = new_run(device, settings, data=data)
    with _memory_limit(device, room):
        given = short.finish()
    if (parts := short.trainer.micro_batches) == 1:
        raise Failed(f"a batch of {rows} did not run out of memory in {room // 2**20} MiB")
    wanted = new_run(device, settings | {"accumulation": parts}, data=data).finish()
    return f"{agreement(given, wanted, 'fp32')}, after splitting a batch of {rows} into {parts}"


def check_out_of_memory_while_recording(device: str) -> str:
    """The run must leave the fast path, and end as one does that never took it."""
    if device != "cuda":
        raise Skipped("a CPU records nothing")
    rows, room = _TOO_LARGE[device]
    settings = {"precision": "fp16", "steps": 2, "batch_size": rows}
    data = [random_task(DUPLICATES, rows, words=40)]
    new_run(device, {"precision": "fp16", "path": "replayed"}).finish()
    short = new_run(device, settings, data=data)
    short.trainer.use_path("replayed")
    with _memory_limit(device, room // 2):
        given = short.finish(may_fall_back=True)
    if not short.trainer.path.problem:
        raise Failed(f"a batch of {rows} did not run out of memory")
    wanted = new_run(device, settings | {"accumulation": short.trainer.micro_batches}, data=data).finish()
    return agreement(given, wanted, "fp16")


@contextmanager
def _memory_limit(device: str, room: int) -> Iterator[None]:
    """The device's own allocator refuses this process more than `room` further bytes. Others are not affected."""
    release_memory()
    if device == "cuda":
        _, total = torch.cuda.mem_get_info()
        torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + room) / total)
        try:
            yield
        finally:
            torch.cuda.set_per_process_memory_fraction(1.0)
        return
    [used] = re.findall(r"VmData:\s*(\d+) kB", Path("/proc/self/status").read_text())
    before = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (int(used) * 1024 + room, before[1]))
    try:
        with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):  # oneDNN never recovers from a refusal
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


def check_prediction(device: str) -> str:
    """A model that was trained on the device is saved, loaded there again, and given text."""
    tasks = [GRADES, DUPLICATES, SIMILARITY]
    run = new_run(device, {"adapter": "pal"}, data=[random_task(task) for task in tasks])
    run.finish()
    given: dict[str, np.ndarray] = {}
    wanted: dict[str, np.ndarray] = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "model"
        save_model(folder, run.trainer.network, vocabulary())
        predictor = model.load(folder, device)
        on_cpu = run.trainer.network.cpu()
        for task in tasks:
            texts = random_texts(task, 200)
            name = f"{task.name} predictions"
            frame = predictor.predict(texts, task.name)
            given[name] = (frame.filter(like="probability_") if task.classes else frame["prediction"]).to_numpy()
            wanted[name] = on_cpu.predict(task.name, vocabulary().encode(texts), "fp32")
        texts = [text for (text,) in random_texts(GRADES, 20)]
        for found, place in ((given, device), (wanted, "cpu")):
            frame = model.few_shot(folder, texts[:4], "xyxy", device=place).predict(texts[4:])
            found["few-shot predictions"] = frame.filter(like="probability_").to_numpy()
    return agreement(given, wanted, choose_precision("auto", torch.device(device)))
