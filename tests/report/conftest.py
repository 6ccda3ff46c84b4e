import pytest
from playwright.sync_api import sync_playwright
from support.programs import require


@pytest.fixture(scope="module")
def browser():
    chromium = require("chromium", "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])
