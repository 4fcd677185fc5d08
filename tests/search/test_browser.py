"""The report and MLflow's pages, in Chromium."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from urllib.parse import urlsplit

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

import search
from model.training.scoring import PredictionCost
from search import ensemble, report
from search.engine.messages import Report
from tests.commands import wait_for, write_space
from tests.search.driver import Driver
from tests.toys import SAMPLE, SAMPLE_TASKS, TASK_NAMES

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")]
MARKUP = "<img src=x onerror=document.title='ran'></td>{{ 7 * 7 }} $x^$"
PATIENCE = 120_000
OUTSIDE_THE_PAGE = """() => [...document.querySelectorAll("body, body *")].filter(element =>
  element.getBoundingClientRect().right > innerWidth + 1 || /auto|scroll/.test(getComputedStyle(element).overflow)
).map(element => element.outerHTML.slice(0, 80))"""

BROKEN_WORDS = """() => [...document.querySelectorAll(".mistakes :is(th, td, mark), .matrix :is(th, td)")]
.flatMap(cell => [...cell.childNodes].filter(node => node.nodeType === Node.TEXT_NODE)).flatMap(text =>
  [...text.textContent.matchAll(/\\w+/g)].filter(word => {
    const range = new Range();
    range.setStart(text, word.index);
    range.setEnd(text, word.index + word[0].length);
    return word[0].length < 40 && range.getClientRects().length > 1;
  }).map(word => word[0])
)"""


@pytest.fixture
def browser():
    with sync_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        context = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline).new_context()
        context.set_default_timeout(PATIENCE)
        expect.set_options(timeout=PATIENCE)
        yield context


@pytest.fixture
def searched(folder, encoder, evaluations):
    """Eleven trials, of which 7 is the best, 3 the next and 0 the worst. A twelfth failed."""
    shutil.copytree(SAMPLE, folder / "sample")
    (folder / "tasks").mkdir()
    dev = pd.read_csv(SAMPLE / "sentiment-dev.csv")
    dev.assign(text=MARKUP).to_csv(folder / "sample/sentiment-dev.csv", index=False)
    pairs = pd.read_csv(SAMPLE / "paraphrase-dev.csv")
    pairs["question1"] = (pairs["question1"] + " ") * 8
    pairs["question2"] += f" {'address' * 40}"
    pairs.to_csv(folder / "sample/paraphrase-dev.csv", index=False)
    tasks = shutil.copy(SAMPLE_TASKS, folder / "tasks")
    driver = Driver(write_space(folder, encoder, top={"tasks": tasks}, trials=12), evaluations)
    for number in range(11):
        driver.trial(number * 3 % 11 / 11, cost=PredictionCost(dict.fromkeys(TASK_NAMES, 1 + number), 5))
    driver.report(driver.ledger.new_trial().number, Report(error=f"a fault in {'long_name_' * 20}"))
    driver.publish()


def test_the_report_fits_any_screen_sorts_copies_and_keeps_text_as_text(searched, folder, call, browser):
    call(ensemble)
    call(report, "--out", "page.html")
    assert not re.search(r"""(src|href)=["'](?!data:|#)""", (folder / "page.html").read_text())
    page = browser.new_page()
    backgrounds = set()
    page.goto((folder / "page.html").as_uri())
    for width, scheme in ((390, "dark"), (1280, "light")):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert page.evaluate(OUTSIDE_THE_PAGE) == []
        assert (
            page.evaluate("[...document.images].map(image => image.width / image.naturalWidth > 0.95)") == [True] * 12
        )
        expect(page.get_by_text("a fault in")).to_be_visible()
    assert len(backgrounds) == 2
    assert page.evaluate(BROKEN_WORDS) == []

    def order():
        return list(map(int, page.locator("#trials tbody td:first-child").all_text_contents()))

    assert order()[:2] == [7, 3]
    for expected in (range(11, -1, -1), range(12)):
        page.locator("#trials th button").first.click()
        assert order() == list(expected)
    assert (page.locator(".mistakes td.text").first.text_content(), page.title()) == (MARKUP, "toy: search report")
    browser.grant_permissions(["clipboard-read"])
    page.get_by_role("button", name="Copy the YAML").click()
    assert page.evaluate("navigator.clipboard.readText()").strip() == page.locator("#space").text_content().strip()


@pytest.fixture
def ui(searched, folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "mlflow", "ui", "--workers", "1", "--port", str(port)]
    variables = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    server = subprocess.Popen(command, cwd=folder, env=variables, start_new_session=True)

    def is_up():
        assert server.poll() is None
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    try:
        wait_for(is_up)
        yield f"http://127.0.0.1:{port}/"
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def test_mlflows_home_page_leads_to_the_sorted_trials_and_on_to_the_ensemble(ui, call, browser):
    call(ensemble, "--top", 2)
    score = search.load().ensemble(top=1).about["dev"]["mean"]
    call(report)

    def follow(page, text):
        with browser.expect_page() as opened:
            page.get_by_role("link", name=text).click()
        return opened.value

    home = browser.new_page()
    home.goto(ui)
    home.get_by_role("link", name="toy").first.click()
    expect(home.get_by_text("The best is trial-7")).to_be_attached()
    trials = follow(home, "Open the trials, best first")
    for place, name in enumerate(["trial-7", "trial-3", "trial-10"]):
        expect(trials.locator(f".ag-row[row-index='{place}'] a").first).to_have_text(name)
    expect(trials.get_by_text("Sort: best/mean")).to_be_visible()
    expect(trials.locator(".ag-row[row-index='0'] [col-id*='best/mean']")).to_contain_text("0.909")
    link = home.get_by_role("link", name="Open the trials").get_attribute("href")
    assert urlsplit(search.load().runs_page).fragment == urlsplit(link).fragment
    expect(follow(trials, "Open the report").frame_locator("iframe").locator("#trials")).to_be_attached()
    page = follow(trials, "Open the ensemble")
    expect(page.get_by_role("row").filter(has_text="ensemble/dev/mean")).to_contain_text(str(score)[:6])
    page.get_by_role("link", name="toy").last.click()
    expect(page.get_by_text("Logged models (2)")).to_be_visible()
