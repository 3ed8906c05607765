"""Headless Chromium, driven by Selenium."""

import contextlib
import os
import shutil

from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.action_chains import ActionChains
from selenium.webdriver.common.by import By

from support import wait_for
from support.cli import REPOSITORY

AXE = REPOSITORY / "build/deps/npm/node_modules/axe-core/axe.min.js"
SIZES = {"desktop": (1280, 900), "phone": (360, 740)}

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --no-proxy-server --hide-scrollbars"
)

SHOWN = """return [...document.querySelectorAll(arguments[0])]
    .filter(e => e.checkVisibility({visibilityProperty: true}))"""
CENTERED_BOX = """arguments[0].scrollIntoView({block: "center"});
    return arguments[0].getBoundingClientRect()"""
CLIPPED = """const width = visualViewport.width * visualViewport.scale;
    return [...document.querySelectorAll("body *:not(input, option, .scroll, dialog)")]
        .filter(e => e instanceof HTMLElement && e.checkVisibility() && !e.closest(arguments[0]))
        .filter(e => e.getBoundingClientRect().right > width + 1 ||
            getComputedStyle(e).overflow !== "visible" &&
            (e.scrollWidth > e.clientWidth + 1 || e.scrollHeight > e.clientHeight + 1))
        .map(e => e.outerHTML.slice(0, 100))"""


class Browser(webdriver.Chrome):
    def __init__(self, profile):
        options = webdriver.ChromeOptions()
        options.binary_location = shutil.which("chromium")
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
        for flag in [*FLAGS.split(), *as_root, f"--user-data-dir={profile}"]:
            options.add_argument(flag)
        super().__init__(service=Service(shutil.which("chromedriver")), options=options)
        self.resize("desktop")
        # Neither UTC nor a whole number of hours from it, so that a local time cannot pass.
        self.execute_cdp_cmd("Emulation.setTimezoneOverride", {"timezoneId": "Asia/Kathmandu"})

    def resize(self, size, scale=1):
        self.is_phone = size == "phone"
        width, height = SIZES[size]
        metrics = {"width": width, "height": height, "deviceScaleFactor": scale}
        self.execute_cdp_cmd(
            "Emulation.setDeviceMetricsOverride", {**metrics, "mobile": self.is_phone}
        )
        self.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": self.is_phone})

    def prefer(self, scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    def all(self, selector):
        return self.find_elements(By.CSS_SELECTOR, selector)

    def one(self, selector):
        """The first that is shown."""
        return wait_for(lambda: self.execute_script(SHOWN, selector), selector)[0]

    def count(self, selector):
        return len(self.execute_script(SHOWN, selector))

    def texts(self, selector):
        """Of those that are shown. They are read in one step, since the page replaces elements."""
        return self.execute_script(f"{SHOWN}.map(e => e.innerText)", selector)

    def text(self, selector):
        return "\n".join(self.texts(selector))

    def await_text(self, selector, words):
        with contextlib.suppress(AssertionError):
            return wait_for(lambda: words in self.text(selector))
        raise AssertionError(f"{selector} lacks {words!r}. The page has: {self.text('body')}")

    def click(self, selector):
        def has_clicked():
            with contextlib.suppress(StaleElementReferenceException):
                target = self.one(f"{selector}:not([aria-disabled=true])")
                self.execute_script("arguments[0].scrollIntoView({block: 'center'})", target)
                target.click()
                return True

        wait_for(has_clicked, selector)

    def click_again(self, selector):
        """The second half of a double click, whose first brought this under the pointer."""
        target = self.one(f"{selector}:not([aria-disabled=true])")
        box = self.execute_script(CENTERED_BOX, target)
        point = {"x": box["left"] + box["width"] / 2, "y": box["top"] + box["height"] / 2}
        for kind in ("mousePressed", "mouseReleased"):
            event = {"type": kind, "button": "left", "clickCount": 2, **point}
            self.execute_cdp_cmd("Input.dispatchMouseEvent", event)

    def type(self, selector, *keys):
        """In place of what is there."""
        self.execute_script("arguments[0].focus(); arguments[0].select()", self.one(selector))
        self.press(*keys)

    def press(self, *keys):
        ActionChains(self).send_keys(*keys).perform()

    def drag(self, selector, start, end):
        """Across an element, between two fractions of its width: by a finger on a phone."""
        box = self.execute_script(CENTERED_BOX, self.one(selector))
        first, *others = (
            {"x": box["left"] + box["width"] * fraction, "y": box["top"] + box["height"] / 2}
            for fraction in (start, (start + end) / 2, end)
        )
        if self.is_phone:
            moves = [("touchMove", [point]) for point in others]
            for kind, points in [("touchStart", [first]), *moves, ("touchEnd", [])]:
                event = {"type": kind, "touchPoints": points}
                self.execute_cdp_cmd("Input.dispatchTouchEvent", event)
            return
        moves = [("mouseMoved", point) for point in others]
        for kind, point in [("mousePressed", first), *moves, ("mouseReleased", others[-1])]:
            event = {"type": kind, "button": "left", "buttons": 1, "clickCount": 1, **point}
            self.execute_cdp_cmd("Input.dispatchMouseEvent", event)

    def clipped(self):
        """What is cut off, or needs a scroll of its own. Only a desktop's table may cut a URL."""
        return self.execute_script(CLIPPED, ":not(*)" if self.is_phone else "#records .wide")

    def accessibility_faults(self):
        """What axe-core finds serious or critical, in the light and in the dark."""
        self.execute_script(AXE.read_text())
        faults = []
        for scheme in ("dark", "light"):
            self.prefer(scheme)
            report = self.execute_script("return axe.run({resultTypes: ['violations']})")
            assert report["passes"]
            faults += [
                (scheme, rule["id"], node["html"], node["failureSummary"])
                for rule in report["violations"]
                for node in rule["nodes"]
                if node["impact"] in ("serious", "critical")
            ]
        return faults
