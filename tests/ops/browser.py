import contextlib
import os
import shutil

from selenium import webdriver

QUIET = ("no-first-run", "disable-background-networking", "disable-component-update", "disable-sync")


@contextlib.contextmanager
def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in (
        "headless",
        "window-size=1200,900",
        "disable-gpu",
        *QUIET,
        *["no-sandbox"] * (os.geteuid() == 0),
    ):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        yield browser
