"""Models on a device other than the CPU, or on one that can't take them."""

from importlib import import_module

import pytest
import torch

import model
from model import bundle
from model.bundle import Member
from model.encoder.pretrained import load_pretrained
from model.errors import InputError
from model.network import Network
from model.predictor import Predictor
from model.training.distillation import new_student
from tests.toys import SAMPLE, toy_config, write_toy_family

SUPPORT = ["a good film", "a bad film"], ["good", "bad"]


@pytest.fixture(scope="module")
def folder(new_trainer, pretrained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved") / "model"
    bundle.save_model(folder, new_trainer().network, pretrained.vocabulary)
    return folder


@pytest.fixture(params=["load", "few_shot from a model", "few_shot from an encoder"])
def open_on(request, folder, encoder):
    if request.param == "load":
        return lambda device: model.load(folder, device)
    return lambda device: model.few_shot(folder if "model" in request.param else encoder, *SUPPORT, device=device)


def raising(error):
    def fail(*arguments):
        raise error

    return fail


@pytest.mark.parametrize(
    ("device", "message"), [("cdua", "^'cdua' is not a device"), ("cuda:99", "^The device 'cuda:99' can't be used: ")]
)
def test_a_misspelt_or_absent_device_is_named(open_on, device, message):
    with pytest.raises(InputError, match=message):
        open_on(device)


def test_a_full_device_is_named(open_on, monkeypatch):
    monkeypatch.setattr(torch.nn.Module, "to", raising(torch.AcceleratorError("CUDA error: out of memory")))
    with pytest.raises(InputError, match=r"^The device 'cuda:0' has too little free memory"):
        open_on("cuda:0")


def test_a_full_host_does_not_blame_the_model(folder, monkeypatch):
    monkeypatch.setattr(bundle, "load_file", raising(RuntimeError("unable to mmap: Cannot allocate memory (12)")))
    with pytest.raises(InputError, match=r"^This machine has too little free memory"):
        model.load(folder)


@pytest.mark.parametrize("command", ["predict", "fewshot", "distill"])
def test_the_commands_take_a_device(command, folder, tmp_path):
    rows = SAMPLE / "sentiment-dev.csv"
    own = {"predict": [rows], "fewshot": [rows, "--support", rows], "distill": []}[command]
    with pytest.raises(InputError, match=r"^The device 'cuda:99'"):
        import_module(f"search.{command}").main(
            list(map(str, [folder, *own, "--out", tmp_path / "out.csv", "--device", "cuda:99"]))
        )


def test_all_of_a_student_is_on_its_teachers_device(examples, tmp_path, monkeypatch):
    """ALBERT has buffers that are not among its weights. The meta device stands in for a GPU."""
    albert = load_pretrained(write_toy_family(tmp_path, "Albert"))
    network = Network(albert.build(), [item.task for item in examples], toy_config())
    monkeypatch.setattr(Network, "device", torch.device("meta"))
    student = new_student(Predictor([Member(network, albert.vocabulary)]), None, {}).network
    assert {tensor.device.type for tensor in student.buffers()} == {"meta"}
    assert {tensor.device.type for tensor in student.parameters()} == {"meta"}
