"""`encoder: auto`, `lr: auto`, how the portfolio opens a search, and how a search shares its time out."""

from dataclasses import replace

import pytest

from model.ensemble.choice import DEFAULT_RULE
from model.errors import InputError
from model.utils.yaml_file import parse_yaml
from search.engine.backlog import Backlog
from search.engine.budget import Budget
from search.engine.messages import Report
from search.scaffold.request import Changes, Location, Request
from search.scaffold.space import size_search, space_text
from search.space import auto
from search.space.auto import ENGLISH, FEW_ROWS_ENGLISH, LAST_RESORTS, MULTILINGUAL, Rung, suitable_encoders
from search.space.file import ensemble_settings, load_space
from search.space.inputs import load_inputs
from search.space.plan import Plan
from search.storage.folder import SearchFolder
from search.storage.stored_space import store_space, stored_inputs
from search.utils.formatting import parse_duration
from tests.commands import write_space
from tests.search.driver import Driver
from tests.toys import SAMPLE_TASKS, TOY_SIZES, write_toy_family


def with_text(data, text, rows=1000):
    return [replace(data, train=replace(data.train, texts=[(text,)] * rows))]


def test_the_list_follows_the_language_and_the_time(examples):
    def first_choices(text, operations):
        return [names[0] for names in suitable_encoders(with_text(examples[0], text), operations, 128)]

    english, norwegian = "It was the best film of the year", "Det er årets beste film i Norge"
    assert first_choices(english, 1e9) == [ENGLISH[0].name]
    assert first_choices(english, 1e20) == [ENGLISH[0].name, ENGLISH[-1].name]
    assert first_choices(norwegian, 1e9) == first_choices("今年最好的电影", 1e9) == [MULTILINGUAL[0].name]
    assert {first_choices(english, 1.5**power)[-1] for power in range(50, 100)} == {rung.name for rung in ENGLISH}


def test_few_rows_a_class_get_only_sentence_encoders(examples):
    places = suitable_encoders(with_text(examples[0], "it is the one", rows=40), 1e20, 128)
    assert [names[0] for names in places] == [rung.name for rung in FEW_ROWS_ENGLISH]


def test_many_rows_are_not_few_for_having_many_classes(examples):
    many = replace(examples[0], task=examples[0].task.model_copy(update={"classes": list(map(str, range(150)))}))
    assert [auto.has_few_rows(with_text(many, "a text", rows)) for rows in (1_200, 15_000)] == [True, False]


def test_offline_it_takes_what_is_cached_and_says_what_it_lacks(examples, pretrained):
    def cached(*names):
        def load(name):
            if name not in names:
                raise InputError(f"no {name}")
            return pretrained

        return auto.choose_encoders(with_text(examples[0], "it is the one"), 1e20, 128, load)

    found, notes = cached(ENGLISH[0].name, ENGLISH[1].name)
    assert list(found) == [ENGLISH[0].name, ENGLISH[1].name]
    assert notes == [f"{ENGLISH[-1].name} suits this search, but could not be downloaded and is not in the cache."]
    assert list(cached(LAST_RESORTS[1])[0]) == [LAST_RESORTS[1]]
    with pytest.raises(InputError, match=ENGLISH[0].name):
        cached()


def test_a_stored_search_keeps_its_encoders_on_a_machine_that_would_choose_others(folder, encoder, monkeypatch):
    def load(ladder):
        for name in ("ENGLISH", "MULTILINGUAL"):
            monkeypatch.setattr(auto, name, [Rung(str(rung), 1) for rung in ladder])
        return Request(location=Location(name="toy", runs_dir=folder / "runs"), space=space).load()

    other = write_toy_family(folder / "other", "Roberta")
    space = write_space(folder, "auto", {"lr": "auto"}, portfolio=True)
    inputs = load([encoder, other])
    stored = SearchFolder(folder / "runs", "toy")
    assert list(inputs.encoders) == [str(encoder), str(other)]
    stored.create(inputs.fingerprint(), None)
    store_space(stored, inputs)
    stored.study.touch()
    assert load([other]).fingerprint() == inputs.fingerprint()


def test_a_search_that_did_not_store_its_frozen_share_keeps_a_sixth(folder, monkeypatch):
    monkeypatch.setitem(TOY_SIZES, "num_hidden_layers", 6)
    for name in ("ENGLISH", "MULTILINGUAL"):
        monkeypatch.setattr(auto, name, [Rung(str(write_toy_family(folder / name, "Roberta")), 1)])
    space = load_space(write_space(folder, "auto"))
    inputs = load_inputs(space, None)
    stored = SearchFolder(folder / "runs", "toy")
    stored.create(inputs.fingerprint(), None)
    stored.remember(auto_encoders=inputs.auto_encoders)
    assert stored_inputs(stored, space, None).example_configs[0].freeze_layers == 1
    store_space(stored, inputs)
    assert stored_inputs(stored, space, None).example_configs[0].freeze_layers == 2


def test_init_names_the_encoders_that_suit_the_length_that_it_sets(folder, encoder, examples, monkeypatch):
    ladder = [Rung(str(encoder), 1e6), Rung(str(write_toy_family(folder / "other", "Roberta")), 1e7)]
    monkeypatch.setattr(auto, "ENGLISH", ladder)
    data = with_text(examples[0], "it is the one " * 100, rows=2500)
    counts = set()
    for operations in (1.5**power for power in range(78, 86)):
        sizing = size_search(data, [], operations / auto.machine_flops())
        assert sizing.encoders == [names[0] for names in suitable_encoders(data, operations, sizing.max_length)]
        counts.add(len(sizing.encoders))
    assert counts == {1, 2}


def test_init_keeps_time_for_a_refit_only_where_that_is_cheap_and_adds_enough_rows(encoder, examples, monkeypatch):
    monkeypatch.setattr("search.scaffold.space.machine_flops", lambda: 1e6)

    def planned(rows, runs):
        data = with_text(examples[0], "it is the one", rows)
        seconds = round(runs * 1e6 / size_search(data, [str(encoder)], 1e6).runs)
        content = parse_yaml(space_text([], size_search(data, [str(encoder)], seconds), [data[0].task]), "space")
        return ensemble_settings(content), parse_duration(content["search"]["time"]) / seconds

    dev_rows = len(examples[0].dev)
    settings, share = planned(4 * dev_rows, runs=30)
    assert (settings.refit, settings.rule) == (True, DEFAULT_RULE)
    assert share == pytest.approx(1 - 3 * 1.25 / 30, abs=0.01)
    assert planned(40 * dev_rows, runs=30) == planned(4 * dev_rows, runs=10) == (ensemble_settings({}), 1)


def test_a_search_screens_the_encoders_then_follows_the_best_through_the_portfolio(folder, encoder):
    other = str(write_toy_family(folder / "other", "Roberta"))
    choice = {"choice": {str(encoder): {"lr": {"log": [1e-4, 1e-2]}}, other: None}}
    trial = {"lr": "auto", "dropout": {"choice": [0, 0.1, 0.2]}}
    first = [{"dropout": 0}, {"dropout": 0.2}]
    inputs = load_inputs(
        load_space(write_space(folder, choice, trial, top={"first_trials": first}, portfolio=True)), None
    )
    plan = Plan(inputs.space, inputs.tasks, [{"lr": 1, "dropout": 0.5}])

    def drawn(number):
        proposal = plan.proposal(number, best_encoder=str(encoder))
        config = proposal.space.draw(inputs.tasks, proposal.pick, 0)
        return config.encoder, pytest.approx(config.lr, rel=0.05), config.dropout

    assert drawn(0) == (str(encoder), 1e-3, 0)
    assert drawn(1) == (other, inputs.encoders[other].short_run_lr, 0)
    assert drawn(2) == (str(encoder), 1e-3, 0.2)
    assert drawn(3) == (str(encoder), 1e-2, 0.1)  # the space lacks the portfolio's dropout
    assert plan.proposal(4).pick is None


@pytest.mark.parametrize(
    ("trial", "search", "message"),
    [
        ({}, {"time": 8}, "search.time: .*not a duration such as"),
        ({}, {"time": "0m"}, "search.time: .*above 0"),
        ({}, {"time": "8m", "sampler": "grid"}, "shortens trials"),
        ({"lr": "auto"}, {"sampler": "grid"}, "Give a number"),
    ],
)
def test_what_cannot_work_is_refused(folder, encoder, trial, search, message):
    with pytest.raises(InputError, match=message):
        load_space(write_space(folder, encoder, trial, **search))


def test_a_new_trial_gets_only_an_encoder_that_has_time_to_learn(folder, encoder, evaluations):
    small, large = str(encoder), str(write_toy_family(folder / "other", "Roberta"))
    driver = Driver(
        write_space(folder, {"choice": [small, large]}, time="1000s", trials=40, portfolio=True), evaluations
    )
    budget = Budget(0, 1000)
    left = [900]
    backlog = Backlog(driver.inputs, driver.ledger, budget, clock=lambda: budget.end - left[0])
    for score, seconds in ((0.5, 20), (0.9, 600)):
        number = backlog.take(lambda number: False).number
        driver.report(number, Report(seconds=seconds))
        driver.evaluate(number, score)

    def encoders(seconds):
        left[0] = seconds
        return {record and record.config["encoder"] for record in (backlog.take(bool) for _ in range(8))}

    assert encoders(299) == {small}
    assert large in encoders(301)
    assert encoders(9) == {None}
    assert Backlog(driver.inputs, driver.ledger, budget, clock=lambda: 2000).has_time, "each run gets one trial"


@pytest.mark.parametrize(
    ("half_way", "planned_steps", "status"),
    [(0.1, 100, "stopped early"), (0.59, 100, "finished"), (0.1, 2, "finished")],
    ids=["far behind", "behind within noise", "with time for all its steps"],
)
def test_a_losing_encoder_leaves_its_time_to_the_winner(folder, encoder, evaluations, half_way, planned_steps, status):
    small, large = str(encoder), str(write_toy_family(folder / "other", "Roberta"))
    space = write_space(folder, {"choice": [small, large]}, time="1000s", trials=40, portfolio=True)
    driver = Driver(space, evaluations)
    backlog = Backlog(driver.inputs, driver.ledger, Budget(0, 1000), clock=lambda: 0)
    for scores in ((0.6, 0.9), (half_way, 0.8)):
        number = backlog.take(bool).number
        driver.report(number, Report(values={"steps": planned_steps}))
        record = driver.evaluate(number, *scores)
    assert (record.config["encoder"], record.status) == (large, status)
    later = {backlog.take(bool).config["encoder"] for _ in range(30)}
    assert later == ({small} if status == "stopped early" else {small, large})


def test_encoders_that_wait_for_one_worker_share_the_time_by_size():
    budget = Budget(0, 1000)
    sizes = {"small": 1, "large": 4}
    assert budget.seconds_for(budget.end - 500, "small", sizes, workers=1) == 100
    assert budget.seconds_for(budget.end - 500, "small", sizes, workers=2) == 500
    assert budget.seconds_for(budget.end - 400, "large", {"large": 4}, workers=1) == 400


def test_a_search_with_no_score_doubles_its_trials_time_after_each_failure(folder, encoder, evaluations):
    driver = Driver(write_space(folder, encoder, time="1s", trials=9), evaluations)
    backlog = Backlog(driver.inputs, driver.ledger, Budget(0, 1), clock=lambda: 60)
    given = []
    for _ in range(3):
        record = backlog.take(lambda number: False)
        given.append(backlog.seconds_for(record, workers=1))
        backlog.take_back(driver.report(record.number, Report(error="it predicts one value")))
    assert given == [5, 10, 20]
    assert backlog.seconds_for(driver.trial(0.5), workers=1) == 5


def test_a_first_trial_may_pin_a_rate_within_the_auto_range(folder, encoder, pretrained):
    def load(rate):
        space = write_space(folder, encoder, {"lr": "auto"}, top={"first_trials": [{"lr": rate}]}, portfolio=True)
        return load_inputs(load_space(space), None)

    assert load(2 * pretrained.short_run_lr).example_configs[0].lr == 2 * pretrained.short_run_lr
    with pytest.raises(InputError, match="outside the space, which has log"):
        load(1e-9)


@pytest.mark.parametrize(("trials", "seconds", "time"), [(None, None, "9m"), (20, None, None), (20, 0, "1s")])
def test_tune_with_trials_and_no_time_is_not_cut_short(folder, encoder, trials, seconds, time):
    changes = Changes(trials=trials, seconds=seconds, encoder=encoder)
    request = Request(location=Location(name="toy", runs_dir=folder / "runs"), tasks=SAMPLE_TASKS, changes=changes)
    assert request.load().space.search.time == time  # of the default ten minutes, one is for the refit
