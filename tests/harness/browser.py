"""Headless Chromium, in this thread's network namespace."""

import contextlib
import os
import shutil
from pathlib import Path

from selenium import webdriver

from .waiting import wait_until

_FLAGS = (
    "headless disable-gpu disable-quic no-first-run disable-background-networking"
    " disable-component-update disable-sync window-size=1280,900"
)


class Browser:
    def __init__(self, driver):
        self.driver, self.run, self.open = driver, driver.execute_script, driver.get

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)"
        return self.run(script, selector)

    def text(self, selector):
        return "\n".join(self.texts(selector))

    def shows(self, selector, *parts):
        """Waits for all of them, and returns the whole text."""
        try:
            wait_until(lambda: all(part in self.text(selector) for part in parts))
        except BaseException:
            print(f"{selector} shows: {self.text(selector)}")
            raise
        return self.text(selector)

    def click(self, link):
        wait_until(lambda: self.driver.find_elements("link text", link))[0].click()

    def set_width(self, width):
        metrics = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def photograph(self, name):
        """Set SCREENSHOTS to a folder to get them."""
        for scheme in ("dark", "light") if "SCREENSHOTS" in os.environ else ():
            feature = {"name": "prefers-color-scheme", "value": scheme}
            self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [feature]})
            for width in (390, 1280):
                self.set_width(width)
                path = Path(os.environ["SCREENSHOTS"], f"{name}-{scheme}-{width}.png")
                self.driver.save_screenshot(path)


@contextlib.contextmanager
def chromium(without):
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        without("needs Chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    for flag in [*_FLAGS.split(), *["no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield Browser(chrome)
