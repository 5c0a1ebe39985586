"""Chromium and Firefox behind the same few calls. Playwright cannot drive a system's Firefox."""

import base64
import shutil
import subprocess
import unicodedata
from contextlib import contextmanager


class Chromium:
    def __init__(self, browser):
        self.browser = browser

    def open(self, path, width):
        self.page = self.browser.new_page(viewport={"width": width, "height": 844}, offline=True)
        self.page.goto(path.as_uri())

    def run(self, expression):
        return self.page.evaluate(expression)

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def pdf(self):
        return self.page.pdf()

    def screenshot(self):
        return self.page.screenshot()


class Firefox:
    def __init__(self, driver):
        self.driver = driver

    def open(self, path, width):
        window = self.driver.current_window_handle
        self.driver.browsing_context.set_viewport(context=window, viewport={"width": width, "height": 844})
        self.driver.get(path.as_uri())

    def run(self, expression):
        return self.driver.execute_script(f"return {expression}")

    def press(self, *keys):
        from selenium.webdriver import ActionChains, Keys

        named = {"Tab": Keys.TAB, "ArrowDown": Keys.ARROW_DOWN, "Enter": Keys.ENTER}
        ActionChains(self.driver).send_keys(*(named.get(key, key) for key in keys)).perform()

    def pdf(self):
        return base64.b64decode(self.driver.print_page())

    def screenshot(self):
        return self.driver.get_screenshot_as_png()


@contextmanager
def launched(name):
    if name == "chromium":
        from playwright.sync_api import sync_playwright

        with sync_playwright() as playwright:
            options = {
                "executable_path": shutil.which("chromium"),
                "args": ["--disable-background-networking"],
            }
            yield Chromium(playwright.chromium.launch(**options))
        return
    from selenium import webdriver

    options = webdriver.FirefoxOptions()
    options.binary_location = shutil.which("firefox-esr") or shutil.which("firefox")
    options.add_argument("--headless")
    options.enable_bidi = True
    with webdriver.Firefox(options, webdriver.FirefoxService(shutil.which("geckodriver"))) as driver:
        yield Firefox(driver)


def printed_text(browser):
    """The words of the open page, as it is printed."""
    done = subprocess.run(["pdftotext", "-", "-"], input=browser.pdf(), capture_output=True, check=True)
    return " ".join(unicodedata.normalize("NFKC", done.stdout.decode()).split())
