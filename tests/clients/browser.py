"""Headless Chromium, driven by Selenium."""

import os
import shutil

from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By

from support import wait_for

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --no-proxy-server --hide-scrollbars"
)


class Browser(webdriver.Chrome):
    def __init__(self, profile):
        options = webdriver.ChromeOptions()
        options.binary_location = shutil.which("chromium")
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
        for flag in [*FLAGS.split(), *as_root, f"--user-data-dir={profile}"]:
            options.add_argument(flag)
        super().__init__(service=Service(shutil.which("chromedriver")), options=options)
        self.resize(1280, 900)

    def resize(self, width, height, scale=1):
        metrics = {"width": width, "height": height, "deviceScaleFactor": scale, "mobile": False}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def prefer(self, scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    def all(self, selector):
        return self.find_elements(By.CSS_SELECTOR, selector)

    def one(self, selector):
        return wait_for(lambda: self.all(selector), selector)[0]

    def text(self, selector):
        """Read in one step, since the page replaces elements as it refreshes."""
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.innerText)"
        return "\n".join(self.execute_script(script, selector))

    def await_text(self, selector, words):
        wait_for(lambda: words in self.text(selector), f"{words!r} in {selector}")
