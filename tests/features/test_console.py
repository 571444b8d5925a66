"""The web console, in a browser."""
import json
import urllib.error
import urllib.request

import pika
from selenium.webdriver import Keys

from browser import card, patiently
from harness import HOST, eventually
from streams import await_group, words

SCRIPT = "<script>alert(1)</script><img src=x onerror=alert(2)>"


def fetch(broker, path, data=None, **headers):
    request = urllib.request.Request(f"http://{HOST}:{broker.node.http_port}{path}", data, headers)
    try:
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    except urllib.error.HTTPError as refusal:
        return refusal


def test_a_login_is_checked_lasts_over_a_reload_and_ends(broker, page):
    page.await_text("Overview", "h1")
    page.driver.refresh()
    page.click("Log out", "aside")
    page.submit("Log in", user="guest", password="wrong")
    page.await_text("The name or the password is wrong")
    broker.ctl("add_user", "ann", "pässword")
    page.submit("Log in", user="ann", password="pässword")
    page.await_text("Not management user")
    broker.ctl("set_user_tags", "ann", "management")
    page.click("Log in")
    page.await_text("No queue has a backlog")
    assert "Users" not in page.text("nav") and page.driver.get_cookies() == []
    broker.ctl("delete_user", "ann")
    page.find(".login")


def test_the_overview_names_what_backs_up_or_is_near_a_limit(broker, page):
    broker.declare("slow", "classic")
    broker.publish("slow", words(0, 9))
    broker.declare("full", "quorum", max_length=2)
    broker.publish("full", "a b c")
    page.driver.refresh()
    page.await_text("no consumers", card("Backing up"))
    assert page.text(card("Backing up") + " a").split() == ["slow", "full"]
    page.await_text("100%", card("About to lose data"))
    assert len(page.all("canvas")) == 2


def test_a_long_list_is_paged_searched_and_sorted_by_keyboard(broker, page):
    broker.api("POST", "definitions/%2F", {"queues": [{"name": f"q{number:05}"} for number in range(10_000)]})
    broker.publish("q07777", "a")
    page.go("queues")
    page.await_text("10,000 found, page 1 of 200")
    page.click("Next")
    page.await_text("q00050", "tbody")
    page.click("Ready")
    page.await_text("q07777", "tbody tr:first-child")
    page.find("main").send_keys("/")
    page.driver.switch_to.active_element.send_keys("0123")
    page.await_text("11 found")
    page.driver.switch_to.active_element.send_keys("4")
    eventually(lambda: page.text("tbody a") == "q01234")
    patiently(lambda: not page.find("tbody a").send_keys(Keys.ENTER))
    page.await_text("q01234", "h1")


def test_a_queue_is_added_published_to_peeked_purged_and_deleted(broker, page):
    broker.api("PUT", "policies/%2F/cap", {"pattern": "jobs", "definition": {"max-length": 5}})
    page.go("queues")
    page.act("Add queue", name="jobs", vhost="/", arguments={"x-max-length": "9", "x-message-ttl": "600000"})
    page.click("jobs")
    page.await_text("policy cap\nover 9 from argument", card("Settings"))
    page.act("Publish", payload="hello", headers={"customer": "ann"})
    page.click("Peek")
    page.find(".message summary").click()
    page.await_text("customer = ann", card("Messages"))
    page.click("Purge")
    page.driver.switch_to.active_element.send_keys(Keys.ENTER)
    eventually(lambda: not page.all("dialog"))
    assert broker.count("jobs") == 1 and page.driver.switch_to.active_element.text == "Purge"
    notices = page.record_notices()
    page.act("Purge")
    eventually(lambda: any("Purged 1 message" in each for each in notices()))
    assert broker.count("jobs") == 0
    page.await_text("There are no messages there", card("Messages"))
    reader = broker.read("jobs")
    page.await_text(reader.tag, card("Consumers"))
    page.act("Delete")
    page.await_text("There are no queues")


def test_a_stream_shows_its_groups_warns_of_retention_and_seeks(broker, page):
    broker.declare("s", "stream")
    broker.publish("s", words(0, 20))
    for name, offset in ("g", 0), ("half", 10):
        broker.api("PUT", f"stream/groups/%2F/s/{name}", {"offset": offset})
    limit = broker.queue("s")["message_bytes_retained"] * 10 // 9
    broker.api("PUT", "policies/%2F/p", {"pattern": "s", "definition": {"max-length-bytes": limit}})
    page.go("queues/%2F/s")
    page.await_text("Retention is near g:")
    assert "near half" not in page.text() and "10 behind" in page.text(".timeline")
    assert [mark.get_attribute("style") for mark in page.all(".track span")] == ["left: 0%;", "left: 50%;"]
    page.act("Seek", offset="next")
    await_group(broker, offset=20)
    page.await_text("up to date")


def test_a_tiered_stream_shows_both_tiers_on_its_timeline(start, browser, tmp_path):
    site = start(f"object_store.url = file://{tmp_path}/store", "object_store.upload_interval = 1")
    browser.visit(site)
    browser.go("queues")
    browser.act("Add queue", name="s", vhost="/", type="stream", arguments={
        "x-local-retention-bytes": "3000", "x-local-retention-age": "1h", "x-stream-max-segment-size-bytes": "1000"})
    site.publish("s", " ".join(["x" * 1000] * 8))
    eventually(lambda: site.queue("s")["local_first_offset"] == 6 and not site.queue("s")["upload_lag"])
    (tmp_path / "store").rename(tmp_path / "away")
    site.publish("s", "a b")
    browser.go("queues/%2F/s")
    browser.await_text("2 messages to upload", ".timeline")
    assert "Object store\n0 to 7" in browser.text(".timeline") and "Local disk\n6 to 9" in browser.text(".timeline")
    places = [bar.get_attribute("style") for bar in browser.all(".tier span")]
    assert places == ["left: 0%; right: 20%;", "left: 60%; right: 0%;"]
    (tmp_path / "away").rename(tmp_path / "store")
    browser.await_text("all uploaded", ".timeline")


def test_an_exchange_is_bound_drawn_and_tried(broker, page):
    for name in "eu", "us":
        broker.declare(name, "classic")
    page.go("exchanges")
    page.act("Add exchange", name="orders", vhost="/")
    page.click("orders")
    for name in "eu", "us":
        page.act("Bind", destination=name, key=f"{name}.#")
    page.await_text("us.#", ".picture")
    page.submit("Try", key="eu.new")
    page.await_text("It would reach 1 queue: eu")
    assert page.text(".reached .node") == "eu" and broker.count("eu") == 0
    page.act("Unbind")
    page.await_text("It would reach no queue")


def test_a_vhost_and_a_user_with_a_permission_are_added_and_deleted(broker, page):
    page.go("vhosts")
    page.act("Add virtual host", name="shop")
    page.go("users")
    page.act("Add user", name="ann", password="secret")
    page.act("Add permission", vhost="shop", write="^orders")
    page.act("Edit", tags="monitoring")
    assert broker.api("GET", "permissions/shop/ann")["write"] == "^orders"
    assert broker.http("GET", "nodes", login="ann:secret").status == 200
    page.act("Revoke")
    page.await_text("cannot connect")
    page.act("Delete")
    page.go("vhosts")
    page.await_text("shop", "tbody")
    page.act("Delete", within="tbody tr:last-child", name="shop")
    assert [row["name"] for kind in ("users", "vhosts") for row in broker.api("GET", kind)] == ["guest", "/"]


def test_definitions_go_out_and_come_back(broker, page):
    broker.declare("q", "quorum")
    page.go("definitions")
    page.click("Download")
    file = page.downloads / "definitions.json"
    eventually(lambda: file.exists() and file.stat().st_size)
    assert json.loads(file.read_text())["queues"][0]["name"] == "q"
    broker.channel.queue_delete("q")
    page.open("Import")
    page.submit("Check", file=str(file))
    page.confirm("Import")
    assert broker.queue("q")["type"] == "quorum"


def test_text_that_looks_like_markup_stays_text(broker, page):
    broker.declare(SCRIPT, "classic")
    broker.channel.basic_publish("", SCRIPT, SCRIPT, pika.BasicProperties(headers={SCRIPT: SCRIPT}))
    page.go("queues")
    page.click(SCRIPT)
    page.await_text(SCRIPT, "h1")
    page.click("Peek")
    page.await_text(SCRIPT, card("Messages"))
    page.act("Purge")
    assert broker.count(SCRIPT) == 0 and page.all("body script, main img") == []


def test_a_name_of_dots_does_not_lead_to_another_object(broker, page):
    broker.declare("q", "classic")
    page.go("queues/%2F/..")
    page.await_text("A browser cannot reach", "main")
    assert "Delete" not in page.text("main")


def test_an_open_dialog_does_not_pass_to_another_binding(broker, page):
    for name in "bc":
        broker.declare(name, "classic")
        broker.channel.queue_bind(name, "amq.fanout", "")
    page.go("exchanges/%2F/amq.fanout")
    page.click("Unbind")
    page.find("dialog")
    broker.channel.queue_unbind("b", "amq.fanout", "")
    eventually(lambda: len(page.all("tbody tr")) == 1)
    assert page.all("dialog") == []


# Lists the words and numbers that lie on more than one line. A line may end after a hyphen, or where <wbr> allows it.
BROKEN_WORDS = """
    const broken = [], range = new Range(), walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT)
    while (walker.nextNode())
        for (const word of walker.currentNode.data.matchAll(/[\\w,]+/g)) {
            range.setStart(walker.currentNode, word.index)
            range.setEnd(walker.currentNode, word.index + word[0].length)
            if (new Set([...range.getClientRects()].map((box) => Math.round(box.top))).size > 1) broken.push(word[0])
        }
    return broken"""


def test_pages_fit_a_phone_in_either_theme_and_break_no_word(broker, page):
    name = "a-long-name." * 8
    broker.declare(name, "stream")
    broker.declare("notifications", "quorum", max_length=1_000_000_000)
    broker.channel.queue_bind(name, "amq.topic", name)
    page.driver.set_window_size(375, 700)
    ground = page.find("body").value_of_css_property("background-color")
    page.click("Theme", "aside")
    assert page.find("body").value_of_css_property("background-color") != ground
    for address, shown in ("", "running"), ("cluster", "running"), ("queues", "running"), ("connections", "running"), \
            (f"queues/%2F/{name}", "Unbind"), ("queues/%2F/notifications", "1000000000"), ("users/guest", "Revoke"), \
            ("exchanges/%2F/amq.topic", "Unbind"), ("policies", "There are no operator policies"):
        page.go(address)
        page.await_text(shown, "main")
        assert page.driver.execute_script("return document.documentElement.scrollWidth <= innerWidth"), address
        assert page.driver.execute_script(BROKEN_WORDS) == [], address


def test_files_have_a_strict_policy_and_can_be_cached(broker):
    index = fetch(broker, "/")
    assert "default-src 'none'" in index.headers["Content-Security-Policy"] and b"console.js" in index.read()
    assert "unsafe" not in index.headers["Content-Security-Policy"]
    assert fetch(broker, "/", **{"If-None-Match": index.headers["ETag"]}).status == 304
    assert fetch(broker, "/missing.js").status == 404


def test_another_site_cannot_use_a_login_that_the_browser_has_kept(broker):
    def post(origin):
        return fetch(broker, "/api/definitions/%2F", b'{"queues": [{"name": "q"}]}', Origin=origin,
                     Authorization="Basic Z3Vlc3Q6Z3Vlc3Q=").status

    assert [post(origin) for origin in ("http://other.example", "null", f"http://{HOST}:1")] == [403] * 3
    assert broker.api("GET", "queues") == []
    assert post(f"http://{HOST}:{broker.node.http_port}") == 204
