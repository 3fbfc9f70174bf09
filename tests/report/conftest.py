import json
import os
import shutil

import pytest
from selenium import webdriver

from hws.cli import main

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1280,900"
)


@pytest.fixture(scope="module")
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    for flag in FLAGS.split():
        options.add_argument(flag)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"performance": "ALL", "browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        opened.get("about:blank")
        yield opened


@pytest.fixture
def report(browser):
    """Opens a run's report, checks what must hold for every page, and returns the text of each section."""

    def open_report(run_dir):
        assert main(["report", str(run_dir)]) == 0
        address = (run_dir / "report.html").as_uri()
        browser.get_log("performance")
        browser.get(address)
        events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
        requests = [event["params"] for event in events if event["method"] == "Network.requestWillBeSent"]
        assert [request["request"]["url"] for request in requests] == [address]
        assert browser.get_log("browser") == []
        assert not browser.find_elements("css selector", "script, img, link, a, iframe, b, [onerror]")
        assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")
        assert browser.execute_script(TEXT_OUTSIDE_ITS_BOX) == []
        sections = browser.find_elements("css selector", "header, section")
        return {part.get_attribute("id") or "header": part.get_property("innerText") for part in sections}

    return open_report


TEXT_OUTSIDE_ITS_BOX = """
    return [...document.querySelectorAll(".picture :is(.node, .cluster) text")]
        .filter(text => text.getBBox().width > text.parentNode.querySelector("path, polygon").getBBox().width)
        .map(text => text.textContent)
"""
