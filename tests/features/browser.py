"""Headless Chromium, used as a person would use it: by what the page shows."""
import os
import shutil

from selenium import webdriver
from selenium.common.exceptions import ElementClickInterceptedException, StaleElementReferenceException
from selenium.webdriver import Keys
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from harness import HOST, eventually

FLAGS = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
         "--disable-component-update", "--disable-sync", "--no-proxy-server", "--window-size=1280,900",
         "--ignore-certificate-errors", f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {HOST}"]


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

    def switch_user(self, user, password):
        self.click("Log out", "aside")
        self.submit("Log in", user=user, password=password)
        self.await_text(user, "aside")

    def leave(self):
        """Returns the errors of scripts and of the content security policy."""
        self.driver.execute_script("sessionStorage.clear(); localStorage.clear()")
        self.driver.get("about:blank")
        self.driver.set_window_size(1280, 900)
        return [entry["message"] for entry in self.driver.get_log("browser") if entry["source"] != "network"]

    def go(self, address):
        self.await_text("Log out", within="aside")
        before = self.find("main")
        self.driver.execute_script("""
            history.pushState(null, "", arguments[0])
            dispatchEvent(new Event("hashchange"))""", f"#/{address}")
        eventually(lambda: before not in self.all("main"))

    def all(self, selector):
        return self.driver.find_elements(By.CSS_SELECTOR, selector)

    def find(self, selector):
        return eventually(lambda: self.all(selector))[0]

    def text(self, selector="body"):
        return self.driver.execute_script(
            "return [...document.querySelectorAll(arguments[0])].map((each) => each.innerText).join('\\n')",
            selector).replace("\u00a0", " ")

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
            found = self.driver.execute_script("""
                const [label, within] = arguments
                const scope = document.querySelector("dialog") ? "dialog" : within
                return [...document.querySelectorAll(`${scope} :is(a, button, summary)`)]
                    .find((each) => each.innerText === label && !each.closest("[aria-busy=true]"))""", label, within)
            return found and not found.click()
        patiently(attempt)

    def buttons(self):
        return set(self.text("main button").split("\n"))

    def fill(self, **values):
        """A table's rows are a dict. Each of its values is a text, or a type and a text."""
        for name, value in values.items():
            if isinstance(value, dict):
                self.fill_table(name, value)
            else:
                self.enter(self.field(name)[0], value)

    def field(self, name):
        return eventually(lambda: self.all(f"{'dialog' if self.all('dialog') else ''} [name={name}]"))

    def enter(self, field, value):
        if field.tag_name == "select":
            eventually(lambda: value in [option.get_attribute("value") for option in Select(field).options])
            Select(field).select_by_value(value)
        else:
            if field.get_attribute("type") != "file":
                field.send_keys(Keys.CONTROL, "a", Keys.NULL, Keys.DELETE)
            field.send_keys(value)

    def fill_table(self, table, rows):
        """Replaces its rows."""
        while len(names := self.field(f"{table}-name")) > 1:
            names[0].find_element(By.XPATH, "../button").click()
        for index, (name, value) in enumerate(rows.items()):
            self.field(f"{table}-name")[index].send_keys(name)
            if isinstance(value, tuple):
                self.enter(self.field(f"{table}-type")[index], value[0])
            self.field(f"{table}-value")[index].send_keys(value[1] if isinstance(value, tuple) else value)

    def submit(self, label, **values):
        self.fill(**values)
        self.click(label)

    def open(self, label, within="main"):
        self.click(label, within)
        self.find("dialog")

    def confirm(self, label, **values):
        self.submit(label, **values)
        eventually(lambda: not self.all("dialog"))

    def refuse(self, label, reason, **values):
        """Submits the open dialog, and expects it to stay open and give that reason."""
        self.submit(label, **values)
        self.await_text(reason, "dialog .alert")

    def cancel(self):
        self.confirm("Cancel")

    def act(self, label, within="main", **values):
        """Opens a button's dialog, fills it in, and confirms."""
        self.open(label, within)
        self.confirm(label, **values)


def card(title):
    return f"section[aria-label='{title}']"
