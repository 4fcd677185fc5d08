"""Episodes, prototypes and the classifier that needs no training."""

import math
import random

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import model
from model.bundle import save_model
from model.config import TaskConfig, TrialConfig
from model.data.episodes import SOURCE_STRIDE, Episodes, EpisodeShape, fixed_episodes
from model.errors import InputError
from model.objectives.prototypes import DISTANCES, prototype_loss, query_probabilities
from model.tasks_file.loading import load_tasks
from model.tasks_file.task_data import tokenise
from model.training.scoring import score_episodes
from model.training.supervised import batch_loss, build_trainer, training_sources
from tests.toys import SAMPLE, few_shot_tasks, same_weights

PLAIN = {"distance": "squared_euclidean", "temperature": 1.0}
# The prototypes are (1, 0) and (0, 3).
SUPPORT = torch.tensor([[[0.0, 0], [2, 0]], [[0, 2], [0, 4]]])


@pytest.fixture(scope="module")
def episodic(tmp_path_factory, pretrained):
    return tokenise(load_tasks(few_shot_tasks(tmp_path_factory.mktemp("few")), extra=True), pretrained.vocabulary)


def config(own=None, **changes):
    settings = {"steps": 6, "batch_size": 9, "lr": 3e-3, "evaluations": 1, "precision": "fp32"} | changes
    return TrialConfig(**settings, task={"mood": TaskConfig(**{"shots": 2, "projection_size": 4} | (own or {}))})


@pytest.mark.parametrize(
    ("name", "expected"),
    [("squared_euclidean", [1, 5]), ("euclidean", [1, 5**0.5]), ("cosine", [1 - 0.5**0.5, 1 - 0.5**0.5])],
)
def test_distances_by_hand(name, expected):
    assert DISTANCES[name](torch.tensor([[1.0, 1]]), SUPPORT.mean(dim=1))[0].tolist() == pytest.approx(expected)


@pytest.mark.parametrize("temperature", [1, 2])
def test_the_loss_by_hand(temperature):
    queries, classes = torch.tensor([[1.0, 1], [0, 1]]), torch.tensor([0, 1])  # distances 1, 5 and 2, 4
    expected = (math.log(1 + math.exp(-4 / temperature)) + math.log(1 + math.exp(2 / temperature))) / 2
    loss = prototype_loss(SUPPORT, queries, classes, PLAIN | {"temperature": temperature})
    assert loss.item() == pytest.approx(expected)


def test_probabilities_go_to_the_episodes_own_classes():
    vectors = np.array([[0, 0], [2, 0], [0, 2], [0, 4], [1, 1], [0, 1]], dtype=np.float32)
    episode = Episodes(np.array([[[0, 1], [2, 3]]]), np.array([[[4], [5]]]))
    found = query_probabilities(vectors, np.array([2, 2, 0, 0, 2, 0]), episode, PLAIN, 3)
    first, second = 1 / (1 + math.exp(-4)), 1 / (1 + math.exp(-2))
    assert found == pytest.approx(np.array([[1 - first, 0, first], [1 - second, 0, second]]), abs=1e-6)


@given(st.lists(st.integers(2, 12), min_size=2, max_size=6), st.integers(1, 6), st.integers(1, 6), st.integers(2, 6))
def test_no_query_is_in_its_own_support_set(sizes, shots, queries, ways):
    labels = np.random.default_rng(0).permutation(np.arange(len(sizes)).repeat(sizes))
    shape = EpisodeShape(ways=ways, shots=shots, queries=queries).model_copy(update={"count": 10})
    episodes = fixed_episodes(labels, shape)
    assert episodes.support.size and episodes.queries.size
    for rows in np.concatenate([episodes.support, episodes.queries], axis=2):
        assert len(set(rows.ravel())) == rows.size
        assert (labels[rows] == labels[rows[:, :1]]).all()
        assert len(set(labels[rows[:, 0]])) == min(ways, len(sizes))
    assert np.array_equal(episodes.queries, fixed_episodes(labels, shape).queries)


def test_a_training_episode_has_one_source_and_no_query_in_its_support(episodic):
    [source] = training_sources(config({"extra_data": True}), episodic)
    rows = episodic[0].rows
    seen = set()
    label_at = dict(zip(rows.tokens.starts[:, 0], rows.labels, strict=True))
    for number in range(20):
        batch = source.batch(number, 9, (0, 1))
        support, queries = ([label_at[start] for start in side.starts[:, 0]] for side in (batch.support, batch.tokens))
        assert not set(batch.support.starts[:, 0]) & set(batch.tokens.starts[:, 0])
        assert queries == [support[2 * place] for place in batch.labels]
        [origin] = {label // SOURCE_STRIDE for label in support + queries}
        seen.add(origin)
    assert seen == {0, 1}


def test_the_parts_of_an_episode_add_up_to_its_loss(episodic, pretrained):
    network = build_trainer(config(dropout=0), pretrained, episodic, "cpu").network
    batch = training_sources(network.config, episodic)[0].batch(0, 9, (0, 1))
    parts = sum(batch_loss(network, part) * part.weight for part in batch.split(4))
    assert parts.item() == pytest.approx(batch_loss(network, batch).item(), rel=1e-4)


@pytest.mark.parametrize(
    "own", [{"head": "lstm"}, {"distance": "euclidean"}, {"distance": "cosine", "temperature": 0.1}]
)
def test_training_learns_the_episodes(episodic, pretrained, own):
    trainer = build_trainer(config(own, steps=120, dropout=0, batch_size=24), pretrained, episodic, "cpu")
    task = episodic[0].task
    rows = episodic[0].train
    before = score_episodes(trainer.network, task, rows, task.episodes)[1]
    list(trainer)
    after = score_episodes(trainer.network, task, rows, task.episodes)[1]
    assert before < 0.65 and after > 0.8, (before, after)


def test_a_resumed_run_equals_an_unbroken_one(episodic, pretrained):
    whole, first, second = (build_trainer(config(), pretrained, episodic, "cpu") for _ in range(3))
    list(whole)
    for _ in range(3):
        first.advance()
    second.load_state_dict(first.state_dict())
    list(second)
    assert same_weights(whole.network, second.network)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"episodes": {"shots": 30}}, r"mood.(dev|test): the class '[\w ]+' has too few different texts"),
        ({"episodes": {"ways": 9}}, "an episode takes 9. Lower `episodes.ways`"),
        ({"episodes": {"count": 50}}, "episodes.count"),
        ({"metric": "macro_f1"}, "scored by accuracy"),
    ],
)
def test_impossible_episodes_are_refused(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        load_tasks(few_shot_tasks(tmp_path, **changes))


def test_dev_may_have_classes_that_training_lacks_and_repeats_are_dropped(tmp_path, pretrained):
    dev = pd.read_csv(SAMPLE / "sentiment-dev.csv")
    pd.concat([dev, dev]).assign(label=lambda frame: "new " + frame["label"]).to_csv(tmp_path / "dev.csv", index=False)
    data = load_tasks(few_shot_tasks(tmp_path, dev="dev.csv"))
    assert len(data[0].dev) == len(dev)
    given = build_trainer(config(), pretrained, tokenise(data, pretrained.vocabulary), "cpu").fit().dev.predictions
    assert all(data[0].task.classes[index].startswith("new ") for index in given["mood"].argmax(axis=1))


@pytest.fixture(scope="module", params=["encoder", "few-shot model", "ordinary model"])
def source(request, tmp_path_factory, encoder, pretrained, episodic, new_trainer):
    if request.param == "encoder":
        return encoder
    folder = tmp_path_factory.mktemp("models") / "model"
    trainer = new_trainer() if "ordinary" in request.param else build_trainer(config(), pretrained, episodic, "cpu")
    save_model(folder, trainer.network, pretrained.vocabulary)
    return folder


@pytest.fixture(scope="module")
def rows():
    return list(pd.read_csv(SAMPLE / "sentiment-train.csv")[["text", "label"]][:17].itertuples(index=False))


def test_the_order_of_rows_and_the_names_of_labels_change_nothing(source, rows):
    texts = pd.read_csv(SAMPLE / "sentiment-dev.csv")["text"]
    names = {label: str(9 - index) for index, label in enumerate(sorted({label for _, label in rows}))}
    shuffled = [(text, names[label]) for text, label in random.Random(0).sample(rows, len(rows))]
    first, second = (model.few_shot(source, *zip(*support, strict=True)).predict(texts) for support in (rows, shuffled))
    assert first["prediction"].nunique() > 1
    assert first["prediction"].map(names).tolist() == second["prediction"].tolist()
    for old, new in names.items():
        assert first[f"probability_{old}"].tolist() == pytest.approx(second[f"probability_{new}"].tolist(), abs=1e-6)


def test_leave_one_out_is_what_leaving_each_row_out_gives(source, rows, monkeypatch):
    monkeypatch.setattr("model.network.choose_precision", lambda *_: "fp32")
    rows = [*rows, ("the only one", "alone")]
    tried = [row for row in rows if sum(label == row[1] for _, label in rows) > 1]

    def classify(row):
        others = [other for other in rows if other is not row]
        return model.few_shot(source, *zip(*others, strict=True)).predict([row[0]])["prediction"][0]

    right = sum(classify(row) == row[1] for row in tried)
    assert model.few_shot(source, *zip(*rows, strict=True)).leave_one_out() == (right, len(tried))
