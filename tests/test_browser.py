"""The workbench in real JupyterLab, as a user drives it."""

import os
import re
from importlib.util import find_spec
from urllib.request import ProxyHandler, build_opener

import pytest

COMPILING_MS = 300_000  # a busy machine may have to compile every kernel before the first front
MAKE_WORKBENCH = """\
import numpy as np, pandas as pd, srlang
flow, speed, noise = np.random.default_rng(0).uniform(1, 5, (3, 200))
head = 2 * speed**2 - 0.5 * flow**2 + 0.1 * noise
table = pd.DataFrame({"flow": flow, "<b>a_$b</b>$": speed, "head": head})
bench = srlang.Workbench(table, seconds=3600, workers=1)
made = [*globals().get("made", []), bench]
bench"""
# The worst timing of a reload: the page is busy from the states' arrival past JupyterLab's timeout.
BLOCK_ON_WIDGET_STATES = """\
window.WebSocket = class extends WebSocket {
  constructor(...args) {
    super(...args);
    this.addEventListener("message", ({ data }) => {
      const text = typeof data === "string" ? data : new TextDecoder().decode(data);
      const end = Date.now() + (text.includes('"update_states"') ? 2000 : 0);
      while (Date.now() < end);
    });
  }
};"""
CELLS = [
    MAKE_WORKBENCH,
    "print('running:', bench.running)",
    "made[-2].wait(60)\nprint('any running:', any(each.running for each in made))",
    "srlang.check('`$a` + `b$`', 'monotone_inc(`$a`) where `b$` in [0, 1]')",
    "search = srlang.fit(table, seconds=1.5, workers=1)\nprint('done')",
    "print('drawn:', bench.wait(60))",
]


@pytest.fixture(scope="module")
def lab():
    missing = [name for name in ("playwright", "jupyterlab") if not find_spec(name)]
    if not missing:
        import jupyter_lab

        if jupyter_lab.BROWSER:
            return jupyter_lab
    stop = pytest.fail if os.environ.get("SRLANG_REQUIRE_BROWSER") else pytest.skip
    stop(f"needs {' and '.join(missing) or 'chromium on the PATH'}")


@pytest.fixture(scope="module")
def page(lab, tmp_path_factory):
    """One notebook for all tests, as starting it takes longer than they do."""
    with lab.open_notebook(tmp_path_factory.mktemp("lab"), CELLS) as page:
        lab.run_cell(page, 0).locator(".sr-workbench").wait_for()
        yield page


@pytest.fixture
def bench(lab, page, expect):
    """A new workbench."""
    page.locator(".sr-workbench").evaluate("old => old.classList.add('old')")
    new = lab.run_cell(page, 0).locator(".sr-workbench:not(.old)")
    expect(new.get_by_role("button", name="Start")).to_be_visible()
    return new


@pytest.fixture
def expect(lab):
    from playwright.sync_api import expect

    return expect


def click_button(bench, name):
    bench.get_by_role("button", name=name).first.click()


def open_tab(bench, title):
    bench.locator(".lm-TabBar-tab, .p-TabBar-tab").get_by_text(title, exact=True).click()


def test_from_a_table_to_a_proved_formula(lab, page, bench, expect):
    status, front = bench.locator(".sr-status"), bench.locator(".sr-list select").first
    card, editor = bench.locator(".sr-card"), bench.locator(".sr-constraints textarea")
    editor.fill("monotone_dec(flwo)")
    expect(bench.locator(".sr-error")).to_contain_text("line 1, column 14")
    expect(bench.locator(".sr-error")).to_contain_text("Did you mean 'flow'?")
    editor.fill("monotone_dec(flow) on [1, 8]")
    expect(bench.locator(".sr-error")).to_have_count(0)
    chip = bench.get_by_role("button", name="<b>a_$b</b>$")
    expect(chip).to_have_attribute("title", "<b>a_$b</b>$")

    expect(front.locator("option")).to_have_count(0)
    main = bench.locator(".sr-main")
    main.click()
    expect(main).to_have_text("Pause")
    main.dispatch_event("click", {"detail": 2})  # the second click of a slow double click
    expect(front.locator("option").nth(2)).to_be_attached(timeout=COMPILING_MS)
    expect(status).to_contain_text("Searching")
    expect(status).not_to_have_text(status.inner_text())
    expect(lab.run_cell(page, 1)).to_contain_text("running: True")  # the kernel is free

    click_button(bench, "Pause")
    expect(status).to_contain_text("Paused")
    expect(bench.locator(".sr-picture:visible")).to_have_count(1)
    expect(lab.run_cell(page, 5)).to_contain_text("drawn: True")  # the front no longer changes
    front.select_option(index=0)
    expect(card).to_contain_text("Selected from the front")
    expect(card).to_contain_text(re.compile(r"proved\s*monotone_dec\(flow\) on \[1, 8\]"))
    expect(card.locator("mjx-container")).to_have_count(1)
    expect(card.locator("mjx-merror")).to_have_count(0)
    front.press("ArrowDown")
    expect(front).to_have_js_property("selectedIndex", 1)
    expect(front).to_be_focused()

    open_tab(bench, "Copy")
    click_button(bench, "srlang.fit call")
    expect(bench.locator(".sr-snippet")).to_contain_text("srlang.fit(\n    table,")
    bench.locator(".sr-snippet button").click()
    expect(bench.get_by_role("button", name="Copied")).to_be_visible()

    open_tab(bench, "Own formula")
    own = bench.get_by_placeholder("formula, such as")
    own.fill("a + flow")
    own.press("Enter")
    expect(card).to_contain_text(re.compile(r"violated\s*monotone_dec\(flow\)"))

    click_button(bench, "Continue")
    expect(status).to_contain_text("Searching")
    lab.run_cell(page, 0)
    expect(bench.get_by_role("button", name="Start")).to_be_visible()
    expect(lab.run_cell(page, 2)).to_contain_text("any running: False")


def test_a_menu_gets_its_keys_and_shows_a_cut_name(page, bench, expect):
    menu = bench.locator("select").filter(has_text="increasing in")
    for key in "mx":
        menu.press(key)
    expect(menu).to_have_value("must use")
    expect(page.locator(".jp-Notebook .jp-CodeCell")).to_have_count(len(CELLS))
    menu.hover()
    expect(menu).to_have_attribute("title", "must use")


def test_an_upload_may_be_larger_than_a_message(page, bench, expect, tmp_path):
    remark = b"x" * 1500
    large = b"u,remark,v\n" + b"".join(b"%d,%s,%d\n" % (n, remark, n % 7) for n in range(10_000))
    small = b"u;v\n1;2,5\n2;4\n3;7"
    for content, summary in (large, "10,000 rows, 3 columns"), (small, "3 rows, 2 columns"):
        expect(bench.locator(".sr-upload input[type=file]")).to_be_enabled()
        with page.expect_file_chooser() as chooser:
            click_button(bench, "Upload")
        (tmp_path / "b.csv").write_bytes(content)
        chooser.value.set_files(tmp_path / "b.csv")
        expect(bench).to_contain_text(summary)


def test_dollars_in_a_verdict_are_not_typeset(lab, page, expect):
    verdicts = lab.run_cell(page, 3)
    expect(verdicts).to_contain_text("monotone_inc(`$a`) where `b$` in [0, 1]")
    expect(verdicts.locator("mjx-container")).to_have_count(0)


def test_the_progress_bar_goes_away(lab, page, expect):
    output = lab.run_cell(page, 4)
    expect(output).to_contain_text("done", timeout=COMPILING_MS)
    expect(output.locator(".progress-bar:visible")).to_have_count(0)


def test_the_workbench_returns_after_a_reload_during_a_search(lab, page, bench, expect):
    page.add_init_script(BLOCK_ON_WIDGET_STATES)
    click_button(bench, "Start")
    expect(bench.locator(".sr-list option").first).to_be_attached(timeout=COMPILING_MS)
    page.evaluate("jupyterapp.commands.execute('docmanager:save')")
    expect(page.locator(".lm-TabBar-tab.jp-mod-dirty")).to_have_count(0)
    page.reload()
    status = bench.locator(".sr-status")
    expect(status).to_contain_text("Searching")
    expect(status).not_to_have_text(status.inner_text())
    click_button(bench, "Pause")
    expect(status).to_contain_text("Paused")


def test_the_tutorials_links_and_pictures_load(lab, tmp_path):
    tutorials, opener = lab.ROOT / "notebooks", build_opener(ProxyHandler({}))
    links, pictures = set(), set()
    for path in [*tutorials.glob("*.*"), *tutorials.glob("docs/*.md")]:
        text = path.read_text("utf-8") if path.suffix in (".md", ".ipynb") else ""
        if path.suffix == ".ipynb":
            links |= set(re.findall(r"\]\(([\w./-]+\.(?:md|ipynb))[#)]", text))
        directory = path.parent.relative_to(tutorials)
        pictures |= {directory / name for name in re.findall(r"\]\(([\w./-]+\.png)\)", text)}
    assert links and pictures
    with lab.run_server(tmp_path, root=tutorials) as (address, token):
        for link in links:
            with opener.open(f"{address}/api/contents/{link}?content=0&token={token}") as response:
                assert response.status == 200
        for picture in pictures:
            with opener.open(f"{address}/files/{picture.as_posix()}?token={token}") as response:
                assert response.read().startswith(b"\x89PNG")
