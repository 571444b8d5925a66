"""Headless Chromium, used as a person would use it: by what the page shows."""
import os
import shutil

from selenium import webdriver
from selenium.common.exceptions import ElementClickInterceptedException, StaleElementReferenceException
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from harness import HOST, eventually

FLAGS = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
         "--disable-component-update", "--disable-sync", "--no-proxy-server", "--window-size=1280,900",
         f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {HOST}"]


def patiently(attempt):
    """As `eventually`, on a page that may replace or move its elements meanwhile."""
    def guarded():
        try:
            return attempt()
        except (StaleElementReferenceException, ElementClickInterceptedException):
            return None
    return eventually(guarded)


class Browser:
    def __init__(self, downloads):
        options = webdriver.ChromeOptions()
        options.binary_location = shutil.which("chromium")
        for flag in FLAGS + ["--no-sandbox"] * (os.geteuid() == 0):
            options.add_argument(flag)
        options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
        options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
        self.driver = webdriver.Chrome(service=Service(shutil.which("chromedriver")), options=options)
        self.downloads, self.origin = downloads, None

    def visit(self, site, user="guest", password="guest"):
        self.origin = f"http://{HOST}:{site.node.http_port}"
        self.driver.get(self.origin)
        self.submit("Log in", user=user, password=password)

    def leave(self):
        """Returns the errors of scripts and of the content security policy."""
        self.driver.execute_script("sessionStorage.clear(); localStorage.clear()")
        self.driver.get("about:blank")
        self.driver.set_window_size(1280, 900)
        return [entry["message"] for entry in self.driver.get_log("browser") if entry["source"] != "network"]

    def go(self, address):
        self.await_text("Log out", within="aside")
        self.driver.get(f"{self.origin}/#/{address}")

    def all(self, selector):
        return self.driver.find_elements(By.CSS_SELECTOR, selector)

    def find(self, selector):
        return eventually(lambda: self.all(selector))[0]

    def text(self, selector="body"):
        return self.driver.execute_script(
            "return [...document.querySelectorAll(arguments[0])].map((each) => each.innerText).join('\\n')", selector)

    def await_text(self, text, within="body"):
        eventually(lambda: text in self.text(within))

    def record_notices(self):
        """A notice goes after a while, so a slow test could miss it. Returns a function that lists those since."""
        self.driver.execute_script("""
            const notice = document.querySelector(".notice")
            window.shown = []
            new MutationObserver(() => shown.push(notice.textContent))
                .observe(notice, { childList: true, characterData: true, subtree: true })""")
        return lambda: self.driver.execute_script("return shown")

    def click(self, label, within="main"):
        """In an open dialog, nothing else can be clicked."""
        def attempt():
            scope = "dialog" if self.all("dialog") else within
            found = [each for each in self.all(f"{scope} :is(a, button, summary)") if each.text == label]
            return found and not found[0].click()
        patiently(attempt)

    def fill(self, **values):
        for name, value in values.items():
            field = self.find(f"[name={name}]")
            if field.tag_name == "select":
                eventually(lambda: value in field.text)
                Select(field).select_by_visible_text(value)
            else:
                if field.get_attribute("type") != "file":
                    field.clear()
                field.send_keys(value)

    def submit(self, label, **values):
        self.fill(**values)
        self.click(label)

    def act(self, label, within="main", **values):
        """Opens a button's dialog, fills it in, and confirms."""
        self.click(label, within)
        self.find("dialog")
        self.submit(label, **values)
        eventually(lambda: not self.all("dialog"))


def card(title):
    return f"section[aria-label='{title}']"
