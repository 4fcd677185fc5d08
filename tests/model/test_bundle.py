import json

import numpy as np
import pytest

import model
from model.bundle import save_model
from model.errors import InputError
from model.tasks.classification import Classification
from model.tasks.regression import Regression


@pytest.fixture
def folder(new_trainer, pretrained, encoder, tmp_path):
    save_model(tmp_path / "model", new_trainer(encoder=str(encoder)).network, pretrained.vocabulary)
    return tmp_path / "model"


def edit_manifest(folder, **changes):
    (folder / "model.json").write_text(json.dumps(json.loads((folder / "model.json").read_text()) | changes))


def test_a_model_folder_has_no_pickle_and_no_absolute_path(folder, encoder):
    assert {path.name for path in folder.iterdir()} == {"model.json", "weights.safetensors", "tokenizer.json"}
    assert str(encoder.parent) not in (folder / "model.json").read_text()


def test_predictions_use_the_users_labels_and_an_empty_text_keeps_its_row(folder):
    frame = model.load(folder).predict(["a fine film", "", "a dull film"], "sentiment")
    assert frame["prediction"].isna().tolist() == [False, True, False]
    assert f"probability_{frame['prediction'][0]}" in frame
    assert frame.filter(like="probability_").sum(axis=1).tolist() == pytest.approx([1, 0, 1], abs=1e-5)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: edit_manifest(folder, format=99), "format 99.*Upgrade"),
        (lambda folder: edit_manifest(folder, kind="ensemble", method="vote", members=["../x"]), "outside the folder"),
        (lambda folder: (folder / "weights.safetensors").write_bytes(b"half"), "damaged or incomplete"),
        (lambda folder: (folder / "tokenizer.json").write_text("{"), "damaged or incomplete"),
        (lambda folder: (folder / "model.json").unlink(), "not a model folder"),
    ],
)
def test_a_folder_that_cannot_be_used_is_refused(folder, damage, message):
    damage(folder)
    with pytest.raises(InputError, match=message):
        model.load(folder)


def test_saving_never_replaces_other_files(new_trainer, pretrained, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match=r"notes\.txt"):
        save_model(tmp_path, new_trainer().network, pretrained.vocabulary)


def test_votes_ties_and_blends_by_hand():
    task = Classification(name="c", text=["t"], classes=["a", "b", "c"])
    members = [
        np.array([[0.4, 0.3, 0.3], [0.5, 0.2, 0.3]]),
        np.array([[0.4, 0.3, 0.3], [0.1, 0.5, 0.4]]),
        np.array([[0.0, 1.0, 0.0], [0.1, 0.1, 0.8]]),
    ]
    assert task.combine(members, "vote").decisions.tolist() == [0, 2]
    assert task.combine(members, "mean").decisions.tolist() == [1, 2]
    values = Regression(name="v", text=["t"])
    assert values.combine([np.array([1.0]), np.array([2.0]), np.array([6.0])]).decisions.tolist() == [3.0]
