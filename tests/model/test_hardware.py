"""What a device's errors mean. The messages are those of PyTorch and the CUDA libraries."""

import warnings

import pytest
import torch

from model.hardware import devices
from model.hardware.devices import gpu_problem, is_device_error, is_out_of_memory

OUT_OF_MEMORY = [
    torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB."),
    torch.AcceleratorError("CUDA error: out of memory\nCUDA kernel errors might be asynchronously reported"),
    RuntimeError("CUDA driver error: out of memory"),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    RuntimeError("cuDNN error: CUDNN_STATUS_ALLOC_FAILED"),
    RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
    RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 4000000000000 bytes."),
    MemoryError(),
]
DEVICE_ERRORS = [
    torch.AcceleratorError("CUDA error: an illegal memory access was encountered"),
    RuntimeError("CUDA error: uncorrectable ECC error encountered"),
    RuntimeError("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasGemmEx(...)`"),
    RuntimeError("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"),
    RuntimeError("CUDA driver error: unknown error"),
    RuntimeError("No CUDA GPUs are available"),
]
OTHER_ERRORS = [
    RuntimeError("Expected all tensors to be on the same device, but found at least two devices, cuda:0 and cpu!"),
    RuntimeError("CUDA error: CUBLAS_STATUS_NOT_SUPPORTED when calling `cublasGemmEx(...)`"),
    ValueError("The label 'CUDA error: out of memory' is not a number."),
]


def test_each_error_is_of_one_kind():
    errors = [*OUT_OF_MEMORY, *DEVICE_ERRORS, *OTHER_ERRORS]
    assert list(filter(is_out_of_memory, errors)) == OUT_OF_MEMORY
    assert list(filter(is_device_error, errors)) == DEVICE_ERRORS


@pytest.fixture
def gpu_that_gives(monkeypatch):
    """Stands a Tesla V100 in, whose kernel returns a number or raises an error."""
    answers = {
        "is_available": True,
        "get_device_name": "Tesla V100",
        "get_device_capability": (7, 0),
        "get_arch_list": ["sm_75", "sm_80"],
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda answer=answer: answer)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    on_cpu = devices._sum_of_squares

    def give(outcome):
        def kernel(device):
            if device == "cuda" and isinstance(outcome, Exception):
                raise outcome
            return outcome if device == "cuda" else on_cpu(device)

        monkeypatch.setattr(devices, "_sum_of_squares", kernel)

    return give


@pytest.mark.parametrize("outcome", [63 * 64 * 127 / 6, *OUT_OF_MEMORY[:2]])
def test_a_gpu_that_works_or_is_only_full_has_no_problem(gpu_that_gives, outcome):
    gpu_that_gives(outcome)
    assert gpu_problem() is None


@pytest.mark.parametrize(
    ("outcome", "ending"),
    [
        (0.0, "it gave 0 for a sum of 85344."),
        (DEVICE_ERRORS[1], "failed to run a kernel on the GPU: CUDA error: uncorrectable ECC error encountered."),
        (
            torch.AcceleratorError("CUDA error: no kernel image is available for execution on the device\nAdvice."),
            "has no kernels for the Tesla V100 (sm_70), only for sm_75, sm_80.",
        ),
    ],
)
def test_a_gpu_that_cannot_compute_is_explained(gpu_that_gives, outcome, ending):
    gpu_that_gives(outcome)
    assert gpu_problem().endswith(ending)


def test_an_old_driver_is_reported_in_pytorchs_words(gpu_that_gives, monkeypatch):
    cause = "CUDA initialization: The NVIDIA driver on your system is too old (found version 12040)."
    monkeypatch.setattr(torch.cuda, "is_available", lambda: warnings.warn(f"{cause} Please update.", stacklevel=1))
    assert gpu_problem().endswith(f"can't start CUDA: {cause}")


def test_a_build_without_cuda_is_reported(monkeypatch):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    assert gpu_problem().endswith("is a build for CPUs only.")
