"""Driving a workbench's controls from Python. test_browser.py drives them in JupyterLab."""

import json
import time
from base64 import b64encode

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

import srlang

TIMEOUT = 180  # seconds: the kernels may have to be compiled first
BUDGET = 300


def make_table(names=("x", "z", "y")):
    x, z, noise = np.random.default_rng(0).uniform(1, 5, (3, 60))
    return pd.DataFrame(dict(zip(names, (x, z, 2 * x + z + noise / 20), strict=True)))


@pytest.fixture
def make(tmp_path, monkeypatch):
    """Yield a factory of workbenches with a small budget, in an empty working directory."""
    monkeypatch.chdir(tmp_path)
    created = []

    def make(*arguments, **options):
        if not (arguments and isinstance(arguments[0], srlang.Search)):
            options = {"evaluations": BUDGET, "max_size": 9, "workers": 1} | options
        created.append(srlang.Workbench(*arguments, **options))
        pages = created[-1].results.pages
        pages.selected_index = pages.children.index(created[-1].results.copy)  # pictures are slow
        return created[-1]

    yield make
    for bench in created:
        bench.close()
        assert bench.wait(TIMEOUT)


def get_text(widget):
    return BeautifulSoup(widget.value, "html.parser").text


def get_card_text(bench):
    return BeautifulSoup(bench.results.card.outputs[0]["data"]["text/html"], "html.parser").text


def wait_until_idle(bench):
    assert bench.wait(TIMEOUT)
    assert not get_text(bench.message)
    return bench


def run_search(bench):
    bench.toolbar.main.click()
    return wait_until_idle(bench)


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def set_options(bench, **values):
    for name, value in values.items():
        bench.forms.options.controls[name].value = value


def select_option(menu, title):
    menu.index = [label for label, _ in menu.options].index(title)


def upload_files(bench, files, chunk_size=1000):
    """Send `files` to `bench` in chunks of `chunk_size` bytes, as upload.js does."""
    channel = bench.forms.data.upload.channel
    channel.value = json.dumps({"files": [[name, len(files[name])] for name in files]})
    for index, content in enumerate(files.values()):
        for offset in range(0, len(content), chunk_size):
            encoded = b64encode(content[offset : offset + chunk_size]).decode()
            channel.value = json.dumps({"file": index, "piece": encoded})
            assert not channel.value


def save_search(bench, name):
    bench.search_files.name.value = name
    bench.search_files.save()
    assert "Saved to" in get_text(bench.search_files.message)


def open_search(bench, name):
    bench.search_files.name.value = name
    bench.search_files.open_file()
    assert "sr-error" not in bench.search_files.message.value
    return wait_until_idle(bench)


def fit_custom_formula(bench, formula, parameters=""):
    page = bench.results.formula_page
    page.formula.value, page.parameters.value = formula, parameters
    page.fit()
    return wait_until_idle(bench).model


def open_page(bench, page):
    pages = bench.results.pages
    pages.selected_index = pages.children.index(page)
    wait_until_idle(bench)
    return page


def get_snippet(bench, form):
    bench.results.copy.form.value = form
    return BeautifulSoup(open_page(bench, bench.results.copy).snippet.value, "html.parser").pre.text


def run_fit_snippet(bench):
    names = {}
    exec(get_snippet(bench, bench.results.copy.form.options[-1]), names)
    return names["search"]


def assert_same_search(first, second):
    pd.testing.assert_frame_equal(first.front, second.front)
    assert first.evaluations == second.evaluations
