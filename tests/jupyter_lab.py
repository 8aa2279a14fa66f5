"""JupyterLab and Chromium on loopback, with all external network access disabled."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import nbformat

ROOT = Path(__file__).parents[1]
TIMEOUT = 90  # seconds, for each step
BROWSER = shutil.which("chromium") or shutil.which("chromium-browser")
BROWSER_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--disable-quic",
]
SERVER_FLAGS = [
    "--no-browser",
    "--allow-root",
    "--ip=127.0.0.1",
    "--port=0",
    "--expose-app-in-browser",
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
    "--LanguageServerManager.autodetect=False",
]


def write_settings(home, theme):
    settings = {
        "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
        "apputils-extension/themes": {"theme": f"JupyterLab {theme}"},
        "extensionmanager-extension/plugin": {"enabled": False},
        "notebook-extension/tracker": {"windowingMode": "none"},
    }
    for name, values in settings.items():
        path = home / "settings" / "@jupyterlab" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))


def _read_server_info(home):
    """Return the contents of the runtime files that a server writes once it is listening."""
    return [path.read_text().strip() for path in (home / "runtime").glob("jpserver-*.json")]


@contextmanager
def run_server(directory, theme="Light", root=None):
    """Yield the URL and token of a JupyterLab that serves `root`, or else `directory`."""
    home, token = directory / ".jupyter", secrets.token_hex(16)
    write_settings(home, theme)
    environment = os.environ | {
        "JUPYTER_TOKEN": token,
        "JUPYTER_CONFIG_DIR": str(home / "config"),
        "JUPYTER_DATA_DIR": str(home / "data"),
        "JUPYTER_RUNTIME_DIR": str(home / "runtime"),
        "JUPYTERLAB_SETTINGS_DIR": str(home / "settings"),
        "JUPYTERLAB_WORKSPACES_DIR": str(home / "workspaces"),
        "IPYTHONDIR": str(home / "ipython"),
        "PYTHONPATH": os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")]),
    }
    log = home / "server.log"
    with log.open("w") as output:
        command = [sys.executable, "-m", "jupyterlab", *SERVER_FLAGS]
        process = subprocess.Popen(
            command, cwd=root or directory, env=environment, stdout=output, stderr=output
        )
    try:
        deadline = time.monotonic() + TIMEOUT
        while not (written := [text for text in _read_server_info(home) if text.endswith("}")]):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        yield f"http://127.0.0.1:{json.loads(written[0])['port']}", token
    finally:
        process.terminate()
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            process.kill()


@contextmanager
def open_notebook(directory, cells, theme="Light", width=1366, height=900):
    """Yield a Playwright page with a notebook of `cells`, once its kernel is idle."""
    from playwright.sync_api import expect, sync_playwright

    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    notebook.metadata.update(kernel)
    nbformat.write(notebook, directory / "test.ipynb")
    expect.set_options(timeout=TIMEOUT * 1000)
    with run_server(directory, theme) as (address, token), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER, args=BROWSER_FLAGS)
        try:
            page = browser.new_page(viewport={"width": width, "height": height})
            page.set_default_timeout(TIMEOUT * 1000)
            page.goto(f"{address}/lab/tree/test.ipynb?token={token}")
            # Not the toolbar's circle, which says idle before there is a kernel to run a cell.
            expect(page.locator("#jp-main-statusbar")).to_contain_text("| Idle")
            expect(page.locator("#jupyterlab-splash")).to_have_count(0)
            yield page
        finally:
            browser.close()


def run_cell(page, index):
    """Run a cell, and return its output area."""
    cell = page.locator(".jp-Notebook .jp-CodeCell").nth(index)
    cell.locator(".cm-content").click()
    page.keyboard.press("Control+Enter")
    return cell.locator(".jp-Cell-outputArea")
