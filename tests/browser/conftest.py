"""A real browser. It is Chromium, or with BROWSER=firefox the system's Firefox."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        if os.environ.get("BROWSER") == "firefox":
            path = shutil.which("firefox") or shutil.which("firefox-esr")
            launched = playwright.firefox.launch(channel="moz-firefox", executable_path=path)
        else:
            path = os.environ.get("CHROMIUM") or shutil.which("chromium")
            quiet = ["background-networking", "component-update", "quic"]
            arguments = [f"--disable-{feature}" for feature in quiet]
            launched = playwright.chromium.launch(executable_path=path, args=arguments)
        with launched:
            yield launched


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 1000, "height": 700}) as context:
        page, trouble = context.new_page(), []
        page.on("pageerror", lambda error: trouble.append(error))
        page.on(
            "console", lambda message: "Policy" in message.text and trouble.append(message.text)
        )
        yield page
        assert trouble == []


@pytest.fixture
def open_report(cli, page):
    def open_it():
        fetched = []
        page.on("request", lambda request: fetched.append(request.url))
        cli.inline("sink", "report", "--out", "trace.html")
        page.goto((cli.folder / "trace.html").as_uri())
        assert [url for url in fetched if url.startswith("http")] == []
        return page

    return open_it
