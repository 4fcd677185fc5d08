"""Chooses the device and the number format."""

import ctypes
import platform
import timeit

import torch

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
PRECISIONS = ("auto", *DTYPES)
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def choose_device(name: str | None = None) -> torch.device:
    return torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))


def choose_precision(setting: str, device: torch.device) -> str:
    if setting != "auto":
        return setting
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    features = torch.cpu.get_capabilities()
    return "bf16" if features.get("avx512_bf16") or features.get("amx_bf16") else "fp32"


def autocast(precision: str, device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, DTYPES[precision] if precision != "fp32" else None, enabled=precision != "fp32")


def keep_freed_memory() -> None:
    """Process-wide. glibc otherwise hands each large tensor back, and the next step faults its pages in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def core_flops() -> float:
    """One CPU core's matrix-product rate, in operations a second."""
    threads, size = torch.get_num_threads(), 768
    matrix = torch.ones(size, size, dtype=DTYPES[choose_precision("auto", torch.device("cpu"))])
    torch.set_num_threads(1)
    try:
        return 2 * size**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=5))
    finally:
        torch.set_num_threads(threads)


def is_out_of_memory(error: BaseException) -> bool:
    # The CPU allocator raises a plain RuntimeError.
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(
        sign in str(error) for sign in ("can't allocate memory", "std::bad_alloc")
    )
