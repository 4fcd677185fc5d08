"""Where the log goes: to stderr by default, to a program's own handlers, or nowhere."""

import io
import logging
from contextlib import contextmanager, redirect_stderr

import pytest

import search
from search import ensemble
from search.cli import log
from search.cli.progress import Progress
from search.engine.resources import TrialResources
from tests.commands import write_space
from tests.search.driver import Driver

PROGRESS = "Correcting the score"
WARNING = "Only 1 of the 3 trials asked for have weights."


@contextmanager
def program(handlers=(), level=logging.WARNING, search_level=logging.NOTSET):
    """Logging as a program has set it up. The defaults are Python's, without pytest's handlers."""
    ours = logging.getLogger("search")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(logging.root, "handlers", list(handlers))
        patch.setattr(logging.root, "level", level)
        ours.setLevel(search_level)
        yield
        assert (ours.level, ours.handlers, ours.propagate) == (search_level, [], True)
    ours.setLevel(logging.NOTSET)


@pytest.fixture
def finished(folder, encoder, evaluations, monkeypatch):
    """The space of a search with one trial. Resuming it starts no Ray, and warns that `keep` stays."""
    monkeypatch.setattr(log, "SECONDS_BETWEEN_LINES", 0)
    space = write_space(folder, encoder, keep=3, trials=1)
    driver = Driver(space, evaluations)
    driver.trial(0.5)
    driver.publish()
    driver.folder.remember(keep=5)
    return space


def test_a_program_sees_routes_or_silences_what_tune_says(finished, capsys, caplog):
    def printed(**options):
        capsys.readouterr()
        search.tune(space=finished, name="toy", **options)
        return capsys.readouterr().err

    with program():
        by_default = printed()
        assert "search.keep stays at 5." in by_default
        without_progress = printed(progress=False)
    with program(search_level=logging.ERROR):
        assert printed() == ""
    assert not caplog.records
    with program([caplog.handler], logging.INFO):
        assert printed() == ""
    assert caplog.messages == by_default.splitlines()
    warnings = [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]
    assert without_progress.splitlines() == warnings
    assert ("search.engine.session", logging.WARNING) in [(record.name, record.levelno) for record in caplog.records]


def test_a_loaded_search_warns_by_default_and_a_command_whatever_the_handlers(finished, call, capsys, caplog):
    with program():
        search.load().ensemble(top=3)
    printed = capsys.readouterr().err
    assert PROGRESS in printed and WARNING in printed
    with program([caplog.handler]):
        assert call(ensemble, "--top", 3).err == printed
    assert not caplog.records


@pytest.mark.parametrize(
    "has_handler, level, is_printed, is_routed",
    [
        (False, logging.NOTSET, True, False),
        (False, logging.WARNING, False, False),
        (True, logging.NOTSET, False, False),
        (True, logging.INFO, False, True),
    ],
)
def test_slow_work_follows_the_programs_logging(monkeypatch, capsys, caplog, has_handler, level, is_printed, is_routed):
    monkeypatch.setattr(log, "SECONDS_BETWEEN_LINES", 0)
    with program([caplog.handler] if has_handler else [], search_level=level):
        log.SlowProgress()("Timing", 1, 2)
    assert capsys.readouterr().err == ("Timing: 1 of 2\n" if is_printed else "")
    assert caplog.messages == (["Timing: 1 of 2"] if is_routed else [])


class Terminal(io.StringIO):
    def isatty(self):
        return True


def shown_in_a_terminal(driver):
    """What one redraw and then a warning write, while Ray's log stands in for stderr."""
    with redirect_stderr(Terminal()) as terminal:
        display = Progress(driver.inputs, "toy", None)
    with log.printing_by_default(display.print_line), display.showing({}, TrialResources(1, 0, 1, 1, 1)):
        display.refresh([], waiting=0, unwritten=0)
        logging.getLogger("search.engine.coordinator").warning("100% [red]hung")
    return terminal.getvalue()


def test_the_live_table_stays_below_the_log_and_is_silenced_with_it(driver, monkeypatch, caplog):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("search.cli.progress._REDRAW_SECONDS", 0)
    with program():
        before, after = shown_in_a_terminal(driver).split("100% [red]hung\n")
    assert "0/30 trials done" in before and "0/30 trials done" in after
    with program(search_level=logging.WARNING):
        assert shown_in_a_terminal(driver) == "100% [red]hung\n"
    with program([caplog.handler], logging.INFO):
        assert shown_in_a_terminal(driver) == ""
    assert caplog.messages[0].startswith("Starting toy: 30 trials")
