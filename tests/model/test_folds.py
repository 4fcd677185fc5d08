"""Cross-validation: which rows each fold has, and what its scores are of."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

from model.baselines.probe import fit_probe
from model.baselines.tfidf import fit_tfidf
from model.data.ragged import flat
from model.errors import InputError
from model.tasks_file.loading import load_tasks
from model.tasks_file.task_data import folds_of, tokenise
from model.training.cross_validation import FoldResult, trial_trainer
from model.training.scoring import FULL_SCORING
from model.training.supervised import training_sources
from tests.tagged import rows as tagged_rows
from tests.toys import SAMPLE, toy_config, write_yaml

REVIEWS = pd.read_csv(SAMPLE / "sentiment-train.csv").drop_duplicates("text")


@pytest.fixture
def load(tmp_path):
    def load(frame, folds=4, others=None, **keys):
        frame.to_csv(tmp_path / "rows.csv", index=False)
        task = {"type": "classification", "text": "text", "label": "label", "train": "rows.csv"}
        tasks = {"sentiment": task | keys} | {name: task | own for name, own in (others or {}).items()}
        return load_tasks(write_yaml(tmp_path / "tasks.yaml", tasks), folds=folds)

    return load


def evaluations_of(trainer, steps=None):
    found = []
    while not trainer.done and trainer.step != steps:
        found += filter(None, [trainer.advance()])
    return found


def test_each_fold_has_every_class_alike_whatever_the_order_of_the_file(load):
    frame = REVIEWS.groupby("label").head(8)
    [item] = load(frame)
    assert (pd.crosstab(item.dev.folds, item.dev.labels) == 2).all(axis=None)
    for fold in folds_of([item])[0]:
        assert sorted([*fold.train, *fold.dev]) == list(range(40))
    [shuffled] = load(frame[::-1])
    assert shuffled.dev.folds[::-1].tolist() == item.dev.folds.tolist()


def test_a_fold_trains_on_no_group_and_no_text_that_it_scores_for_any_task(load, tmp_path):
    frame = REVIEWS.head(90).assign(author=np.arange(90) % 9)
    frame.loc[frame.index[:9], "text"] = "thanks"
    REVIEWS[50:130].to_csv(tmp_path / "other.csv", index=False)
    data = load(frame, 3, {"other": {"train": "other.csv"}}, group="author")
    for first, second in zip(*folds_of(data), strict=True):
        assert not set(first.train % 9) & set(first.dev % 9)
        held_out = {*data[0].dev.take(first.dev).texts, *data[1].dev.take(second.dev).texts}
        assert held_out.isdisjoint([*data[0].train.take(first.train).texts, *data[1].train.take(second.train).texts])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"dev": str(SAMPLE / "sentiment-dev.csv")}, "list that file under `train`"),
        ({"time": "day"}, "latest rows"),
        ({"group": "shop"}, "too few different texts or groups"),
    ],
)
def test_where_folds_cannot_be_auto_holds_rows_out_and_a_number_is_refused(load, keys, message):
    frame = REVIEWS.head(90).assign(day=range(90), shop=np.arange(90) // 40)
    assert load(frame, "auto")[0].fold_count == 4
    assert load(frame, "auto", **keys)[0].fold_count == 0
    with pytest.raises(InputError, match=message):
        load(frame, 4, **keys)


@pytest.mark.parametrize("contrastive", [False, True])
def test_random_labels_are_learned_by_the_model_and_not_by_the_scores(load, pretrained, contrastive):
    frame = REVIEWS.head(40).assign(label=np.random.default_rng(0).permutation(40) % 2)
    [item] = data = load(frame, 2)
    tokens = tokenise(data, pretrained.vocabulary)
    config = toy_config({"contrastive": contrastive, "head": "linear"}, steps=40, batch_size=20, lr=1e-2, dropout=0)
    trainer = trial_trainer(config, pretrained, tokens, "cpu", FULL_SCORING)
    *early, last = evaluations_of(trainer)
    assert [(len(found.dev.predictions["sentiment"]), bool(found.dev.sampled)) for found in early] == [
        (20, True),
        (40, True),
    ]
    assert (last.step, last.dev.sampled, last.dev.scores) == (120, frozenset(), early[-1].dev.scores)
    assert last.dev.train_scores["mean"] > 0.9 and last.dev.scores["mean"] < 0.75

    weights, by_terms = fit_tfidf(item.task, item.train, item.dev, folds_of(data)[0])
    _, by_probe = fit_probe(pretrained, "toy", tokens, 64)
    for outputs in (by_terms, by_probe["sentiment"]):
        assert (outputs.argmax(axis=1) == item.dev.labels).mean() < 0.75
    assert (weights.predict(item.task, item.dev.texts).argmax(axis=1) == item.dev.labels).mean() > 0.9


def test_the_run_on_every_row_is_checked_though_the_folds_give_the_score(load, pretrained):
    tokens = tokenise(load(REVIEWS.head(40), 2), pretrained.vocabulary)
    trainer = trial_trainer(toy_config(steps=30, lr=1e-2), pretrained, tokens, "cpu", FULL_SCORING)
    evaluations_of(trainer, 89)
    with torch.no_grad():
        trainer.network.head("sentiment").output.bias[0] = 100
    assert "one value for every row" in evaluations_of(trainer)[-1].dev.failure_reason


def test_the_run_on_every_row_is_as_long_as_the_fold_before_it_however_late_it_starts(load, pretrained):
    tokens = tokenise(load(REVIEWS.head(40), 2), pretrained.vocabulary)
    trainer = trial_trainer(toy_config(steps=10), pretrained, tokens, "cpu", FULL_SCORING)
    evaluations_of(trainer, 20)
    trainer.limit_time(0)
    assert evaluations_of(trainer)[-1].step == 30


@pytest.mark.parametrize(("steps", "starts_afresh"), [(10, True), (5, False)])
def test_the_run_on_every_row_builds_on_a_fold_that_was_cut_short(load, pretrained, steps, starts_afresh):
    tokens = tokenise(load(REVIEWS.head(40), 2), pretrained.vocabulary)
    trainer = trial_trainer(toy_config(epochs=4, steps=None, batch_size=8), pretrained, tokens, "cpu", FULL_SCORING)
    weight = trainer.network.head("sentiment").output.weight
    start = weight.detach().clone()
    trainer.conditions = trainer.conditions._replace(steps=steps)
    evaluations_of(trainer, steps)
    assert torch.equal(weight, start)
    evaluations_of(trainer, 2 * steps)
    assert torch.equal(weight, start) == starts_afresh
    assert evaluations_of(trainer)[-1].step == 4 * steps


def trained_elsewhere(config, pretrained, tokens, fold, micro_batches=1):
    other = trial_trainer(config, pretrained, [item.from_fold(fold) for item in tokens], "cpu", FULL_SCORING)
    other.micro_batches = micro_batches
    evaluation = other.train_for(60)
    return FoldResult(fold, evaluation, set(other.changes.values()))


@pytest.mark.parametrize("contrastive", [False, True])
def test_folds_that_were_trained_elsewhere_give_the_same_curve_and_weights(load, pretrained, contrastive):
    tokens = tokenise(load(REVIEWS.head(42), 4), pretrained.vocabulary)
    config = toy_config({"contrastive": contrastive, "head": "linear"}, epochs=2, steps=None, batch_size=8, lr=1e-2)
    alone, helped = (trial_trainer(config, pretrained, tokens, "cpu", FULL_SCORING) for _ in range(2))
    alone.micro_batches = helped.micro_batches = 2
    helped.use_path("plain")
    expected = evaluations_of(alone)
    assert helped.wanted_folds == range(4)
    found = evaluations_of(helped, expected[0].step + 2)  # its second fold is under way
    for fold in (3, 1):
        helped.take_fold(trained_elsewhere(config, pretrained, tokens, fold, micro_batches=2))
    found += [helped.train_for(seconds) for seconds in (0, 60, 0, 60)]
    assert [(one.step, one.dev.scores, one.losses) for one in found] == [
        (one.step, one.dev.scores, one.losses) for one in expected
    ]
    np.testing.assert_array_equal(found[-1].dev.predictions["sentiment"], expected[-1].dev.predictions["sentiment"])
    assert helped.micro_batches == 2
    torch.testing.assert_close(helped.scored.state_dict(), alone.scored.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize(("steps", "parts_elsewhere"), [(5, 1), (10, 2)])
def test_a_fold_that_was_trained_under_other_conditions_is_trained_again(load, pretrained, steps, parts_elsewhere):
    tokens = tokenise(load(REVIEWS.head(40), 2), pretrained.vocabulary)
    config = toy_config(steps=10)
    trainer = trial_trainer(config, pretrained, tokens, "cpu", FULL_SCORING)
    trainer.use_path("plain")
    trainer.conditions = trainer.conditions._replace(steps=steps)
    assert bool(trainer.wanted_folds) == (steps == 10)
    trainer.take_fold(trained_elsewhere(config, pretrained, tokens, 1, parts_elsewhere))
    evaluations_of(trainer, steps)
    assert (trainer.train_for(0), trainer.step) == (None, steps + 1)


@pytest.mark.parametrize(
    ("names", "texts"),
    [(("good_film", "bad-film"), ["bad film", "good film"]), (("LABEL_0", "LABEL_1"), []), (("1", "good"), [])],
)
def test_contrastive_tuning_alone_trains_on_class_names_that_are_words(load, pretrained, names, texts):
    frame = REVIEWS.head(40).assign(label=names * 20, share=1)
    fold = tokenise(load(frame, 2, sample_weight="share"), pretrained.vocabulary)[0].of_fold(0)
    plain, contrastive = (training_sources(toy_config({"contrastive": on}), [fold])[0] for on in (False, True))
    added = contrastive.examples.take(slice(len(plain.examples.labels), None))
    spans = zip(added.tokens.starts.ravel(), added.tokens.lengths.ravel(), strict=True)
    expected = [pretrained.vocabulary.encode([(text,)]).ids.tolist() for text in texts]
    assert [added.tokens.ids[start : start + length].tolist() for start, length in spans] == 2 * expected
    assert added.labels.tolist() == 2 * list(range(len(texts))) and len(plain.examples.labels) == 20


@pytest.mark.parametrize("paused_at", [2, 3, 8])
def test_a_resumed_cross_validation_equals_an_unbroken_one_for_every_type(load, pretrained, paused_at):
    frame = pd.DataFrame(tagged_rows(40)).rename(columns={"about": "label"})
    frame = frame.assign(
        tokens=frame["tokens"].map(json.dumps), tags=frame["tags"].map(json.dumps), size=frame["text"].str.len()
    )
    others = {
        "kinds": {"type": "multilabel", "label": "labels"},
        "names": {"type": "tagging", "text": "tokens", "label": "tags"},
        "size": {"type": "regression", "label": "size"},
    }
    data = load(frame, 2, others)
    tokens = tokenise(data, pretrained.vocabulary)
    config = toy_config(steps=3, sampling="all", averaging=0.5)
    unbroken, paused, resumed = (trial_trainer(config, pretrained, tokens, "cpu", FULL_SCORING) for _ in range(3))
    evaluations_of(paused, paused_at)
    resumed.load_state_dict(paused.state_dict())
    expected, found = (evaluations_of(trainer)[-1].dev for trainer in (unbroken, resumed))
    for name, outputs in expected.predictions.items():
        np.testing.assert_array_equal(flat(found.predictions[name]), flat(outputs))
    torch.testing.assert_close(resumed.scored.state_dict(), unbroken.scored.state_dict(), atol=0, rtol=0)
    _, by_probe = fit_probe(pretrained, "toy", tokens, 64)
    for item, folds in zip(data, folds_of(data), strict=True):
        shape = flat(expected.predictions[item.task.name]).shape
        assert flat(by_probe[item.task.name]).shape == shape
        assert flat(fit_tfidf(item.task, item.train, item.dev, folds)[1]).shape == shape
