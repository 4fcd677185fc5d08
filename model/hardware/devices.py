"""Chooses the device and the number format, says what a device's errors mean, and retries when memory runs out."""

import ctypes
import gc
import platform
import re
import timeit
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import TypeVar

import numpy as np
import torch

from model.errors import InputError

Module = TypeVar("Module", bound=torch.nn.Module)

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
PRECISIONS = ("auto", *DTYPES)
_FIRST_GPU_WITH_BF16 = 8, 0
_M_TRIM_THRESHOLD = -1  # glibc's numbers for these settings
_M_MMAP_MAX = -4

# Only PyTorch's own GPU allocator has an error class. The CPU's, the driver and each library raise a RuntimeError.
_OUT_OF_MEMORY = re.compile(
    r"out of memory|OUT_OF_MEMORY|cudaErrorMemoryAllocation|_ALLOC(ATION)?_FAILED"
    r"|can't allocate memory|Cannot allocate memory|not enough memory|std::bad_alloc"
)
_DEVICE_ERROR = re.compile(
    r"(CUDA|cuDNN)( driver| runtime| unknown| Frontend)? error|CUDA_ERROR_|CU[A-Z]+_STATUS_"
    r"|CUDA driver initialization failed|cudaGetDeviceCount|NVIDIA driver|No CUDA GPUs are available"
)
# A library that rejects a call's arguments has run nothing, so the GPU is not at fault.
_REFUSED_CALL = re.compile(r"_STATUS_(NOT_SUPPORTED|BAD_PARAM|INVALID_VALUE)")
Result = TypeVar("Result")


def choose_device(name: str | None = None) -> torch.device:
    """The device of that name, or with no name, a GPU where there is one."""
    try:
        return torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError as error:
        raise InputError(f"{name!r} is not a device. Give `cpu`, `cuda`, or one GPU as in `cuda:1`.") from error


def load_onto(module: Module, device: torch.device) -> Module:
    """Move a model to a device. If that fails, the error says what is wrong with the device."""
    try:
        return module.to(device)
    except (RuntimeError, MemoryError, AssertionError, ImportError) as error:  # the last two: a build without it
        if is_out_of_memory(error):
            cause = "has too little free memory for the model. Free some, or choose"
        else:
            cause = f"can't be used: {first_sentence(error)}. Choose"
        raise InputError(f"The device '{device}' {cause} another device, such as `cpu`.") from error


def choose_precision(setting: str, device: torch.device) -> str:
    """Resolve `auto` to bf16 if the device supports it natively, or else to fp16 on CUDA and fp32 on a CPU."""
    if setting != "auto":
        return setting
    if device.type == "cuda":
        return "bf16" if torch.cuda.get_device_capability(device) >= _FIRST_GPU_WITH_BF16 else "fp16"
    features = torch.cpu.get_capabilities()
    return "bf16" if features.get("avx512_bf16") or features.get("amx_bf16") else "fp32"


def autocast(precision: str, device: torch.device, cache_enabled: bool | None = None) -> torch.autocast:
    is_mixed = precision != "fp32"
    return torch.autocast(device.type, DTYPES[precision] if is_mixed else None, is_mixed, cache_enabled)


def pinned(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """The array as a tensor that `device` can fetch later, while the host goes on to prepare the next batch."""
    tensor = torch.from_numpy(array)
    return tensor if device.type == "cpu" else tensor.pin_memory()


def to_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Copy an array to a device, without waiting for the work that the device has yet to do."""
    return pinned(array, device).to(device, non_blocking=True)


def keep_freed_memory() -> None:
    """Make glibc keep freed memory for reuse, in the whole process.

    Otherwise it returns each large tensor to the system, and the next step faults those pages in again.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


@contextmanager
def one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@cache
@one_thread()
def core_flops() -> float:
    """Measure one CPU core's matrix-multiplication speed, in floating-point operations a second.

    It is the best of many tries, so that a moment of other work does not change what a search plans.
    """
    size = 768
    matrix = torch.ones(size, size, dtype=DTYPES[choose_precision("auto", torch.device("cpu"))])
    return 2 * size**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=40))


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an allocation failed, on the host or the device. The same work may fit in smaller parts."""
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    return isinstance(error, RuntimeError) and bool(_OUT_OF_MEMORY.search(str(error)))


def is_device_error(error: BaseException) -> bool:
    """Whether the GPU, its driver or a CUDA library failed. After that, only a new process can rely on the GPU."""
    if not isinstance(error, RuntimeError) or is_out_of_memory(error) or _REFUSED_CALL.search(str(error)):
        return False
    return isinstance(error, torch.AcceleratorError) or bool(_DEVICE_ERROR.search(str(error)))


def gpu_problem() -> str | None:
    """Why PyTorch can't compute on the current GPU, in one sentence. None if it can, or if the GPU is only full.

    It starts CUDA in this process. Call it before anything else does: PyTorch warns of an old driver only once.
    """
    if not torch.backends.cuda.is_built():
        return f"PyTorch {torch.__version__} is a build for CPUs only."
    build = f"PyTorch {torch.__version__} (CUDA {torch.version.cuda})"
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        available = torch.cuda.is_available()
    if not available and caught:
        return f"{build} can't start CUDA: {first_sentence(caught[0].message)}."
    try:
        total = _sum_of_squares("cuda")  # with no GPU available, its error says why
    except Exception as error:  # CUDA's start also raises AssertionError and DeferredCudaCallError
        if is_out_of_memory(error):
            return None
        if "no kernel image" in str(error):
            card = torch.cuda.get_device_name()
            major, minor = torch.cuda.get_device_capability()
            built_for = ", ".join(torch.cuda.get_arch_list())
            return f"{build} has no kernels for the {card} (sm_{major}{minor}), only for {built_for}."
        failure = "failed to run a kernel on the GPU" if available else "can't start CUDA"
        return f"{build} {failure}: {first_sentence(error)}."
    expected = _sum_of_squares("cpu")
    return None if total == expected else f"The GPU computes wrongly: it gave {total:g} for a sum of {expected:g}."


def _sum_of_squares(device: str) -> float:
    """A small test computation. It avoids cuBLAS, which can't start on a full GPU and doesn't always say why."""
    return torch.arange(64.0, device=device).square().sum().item()


def first_sentence(problem: object) -> str:
    """The first sentence of a PyTorch message, which gives the cause without the advice that follows.

    >>> first_sentence("CUDA out of memory. Tried to allocate 2.00 GiB.")
    'CUDA out of memory'
    """
    return re.split(r"\.\s|\n", str(problem).strip())[0].rstrip(".")[:300]


def release_memory() -> None:
    """Hand unused memory back to the driver. cuBLAS, cuDNN and other processes can't draw on PyTorch's cache."""
    gc.collect()
    torch.cuda.empty_cache()


def within_memory(work: Callable[[], Result], shrink: Callable[[], bool] = lambda: False) -> Result:
    """Return `work()`. Each time that it runs out of memory, call `shrink` and try again.

    `shrink` returns whether it made the work smaller. Once it can't, there is one last try with memory released.
    """
    can_retry = True
    while True:
        try:
            return work()
        except (RuntimeError, MemoryError) as error:
            if not (can_retry and is_out_of_memory(error)):
                raise
        # Outside the handler, because the error's traceback holds the failed attempt's tensors.
        can_retry = shrink()
        release_memory()


def in_parts(
    work: Callable[[slice], Result], count: int, budget: int, cost: Callable[[int], int] = lambda start: 1
) -> Iterator[Result]:
    """Yield `work(rows)` for consecutive slices of `count` rows. Running out of memory halves the slice size.

    A slice costs at most `budget`, where `cost` is that of each row in a slice that starts at the given row.

    >>> list(in_parts(lambda rows: "abcde"[rows], count=5, budget=2))
    ['ab', 'cd', 'e']
    """

    def rows_from(start: int) -> slice:
        return slice(start, min(start + max(budget // cost(start), 1), count))

    def attempt(start: int) -> Result:
        return work(rows_from(start))

    def halve(start: int) -> bool:
        nonlocal budget
        size = rows_from(start).stop - start
        budget = max(size // 2, 1) * cost(start)
        return size > 1

    done = 0
    while done < count:
        yield within_memory(partial(attempt, done), partial(halve, done))
        done = rows_from(done).stop
