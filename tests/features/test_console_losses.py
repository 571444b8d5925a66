"""The console tells what an action will destroy."""
import json
import signal

from selenium.webdriver import ActionChains, Keys

from browser import card
from harness import eventually
from streams import words

REPORT = card("Dry run")


def put_policy(broker, name, definition, pattern="^q", **more):
    broker.api("PUT", f"policies/%2F/{name}", {"pattern": pattern, "definition": definition, **more})


def check_import(page, file, definitions, **values):
    file.write_text(json.dumps(definitions))
    page.go("definitions")
    page.open("Import")
    page.submit("Check", file=str(file), **values)


def test_a_policy_is_saved_only_on_purpose_and_only_if_its_loss_has_not_grown(broker, page):
    broker.declare("q", "classic")
    broker.publish("q", "a b c")
    page.go("policies")
    page.open("Add policy")
    page.refuse("Check", "no effect here", name="cap", vhost="/", pattern="^q", definition={"max-lenght": "1"})
    page.fill(definition={"max-length": "1"})
    for _ in range(3):
        page.field("pattern")[0].send_keys(Keys.ENTER)
        page.await_text("delete 2 messages", REPORT)
    ActionChains(page.driver).double_click(page.find("dialog [type=submit]")).perform()
    page.find("dialog [aria-busy=false]")
    broker.publish("q", "d")
    page.refuse("Save", "The loss has grown")
    assert "delete 3 messages" in page.text(REPORT) and broker.api("GET", "policies") == []
    page.confirm("Save")
    eventually(lambda: broker.count("q") == 1)


def test_deleting_a_policy_shows_what_the_next_one_would_delete(broker, page):
    put_policy(broker, "cap", {"max-length": 2, "dead-letter-exchange": "missing"}, pattern="^q$")
    put_policy(broker, "a-roomy-one", {"max-length": 100}, priority=1)
    broker.api("POST", "definitions/%2F", {"queues": [{"name": f"q{number}"} for number in range(20)]})
    broker.declare("q", "quorum")
    broker.publish("q", words(0, 9))
    page.go("policies")
    page.open("Delete")
    page.await_text("change the policy of 21 queues, and delete 7 messages", REPORT)
    for shown in ("In the virtual host /", "gets the policy cap in place of a-roomy-one",
                  "loses the policy a-roomy-one", "not dead-lettered, as the exchange “missing” does not exist",
                  "21 found, page 1 of 3"):
        assert shown in page.text("dialog")
    assert broker.count("q") == 9
    page.confirm("Delete")
    eventually(lambda: broker.count("q") == 2)


def test_expiry_is_not_shown_as_harmless(broker, page):
    put_policy(broker, "p", {"max-length": 9223372036854775807})
    broker.declare("q", "classic")
    broker.publish("q", "a b c")
    page.go("policies")
    page.open("Edit")
    assert page.field("definition-value")[0].get_attribute("value") == "9223372036854775807"
    page.submit("Check", definition={"expires": "60000"})
    page.await_text("3 messages may then expire", f"{REPORT} .alert.bad")
    assert "the queue is deleted, with all its messages, once unused for 1 min" in page.text(REPORT)


def test_an_import_shows_its_counts_and_its_loss(broker, page, tmp_path):
    broker.declare("q", "classic")
    broker.publish("q", "a b c")
    file = tmp_path / "file.json"
    check_import(page, file, {})
    page.await_text("nothing to import", "dialog")
    check_import(page, file, {"queues": [{"vhost": "a", "name": "x"}, {"vhost": "b", "name": "y"}]}, vhost="/")
    page.await_text("the file has several vhosts ('a' and 'b')", "dialog")
    check_import(page, file, {"queues": [{"name": "new"}],
                              "policies": [{"name": "p", "pattern": "", "definition": {"max-length": 1}}]}, vhost="/")
    page.await_text("delete 2 messages", REPORT)
    assert broker.count("q") == 3 and [row["name"] for row in broker.api("GET", "queues")] == ["q"]
    notices = page.record_notices()
    page.confirm("Import")
    eventually(lambda: "Imported policies: 1, queues: 1." in notices() and broker.count("q") == 1)


def test_the_last_administrator_stays_one(broker, page, tmp_path):
    page.go("users/guest")
    page.open("Edit")
    page.refuse("Edit", "the last administrator", tags="monitoring")
    page.cancel()
    page.open("Delete")
    page.refuse("Delete", "the last administrator")
    check_import(page, tmp_path / "file.json", {"users": [{"name": "guest", "password": "guest", "tags": []}]})
    page.await_text("leave no administrator", "dialog")
    assert broker.api("GET", "whoami")["tags"] == ["administrator"]


def test_changing_ones_own_password_shows_its_result(broker, page, tmp_path):
    page.go("users/guest")
    page.act("Edit", password="second")
    assert broker.http("GET", "whoami", login="guest:second").status == 200
    user = {"name": "guest", "password": "third", "tags": ["administrator"]}
    check_import(page, tmp_path / "file.json", {"users": [user]})
    page.await_text("It sets your own password", REPORT)
    page.click("Import")
    page.await_text("its password has changed", ".login")
    page.await_text("Imported users: 1.", ".notice")


def test_a_sent_request_cannot_be_cancelled_and_a_failed_one_keeps_its_draft(broker, page):
    broker.declare("q", "quorum")
    page.go("queues/%2F/q")
    page.open("Publish")
    page.fill(payload="a draft")
    node = broker.node
    node.process.send_signal(signal.SIGSTOP)
    try:
        page.click("Publish")
        page.await_text("Cancel", "dialog button:disabled")
        page.field("payload")[0].send_keys(Keys.ESCAPE)
    finally:
        node.stop(signal.SIGKILL)
        node.start()
    page.await_text("may or may not have been made", "dialog")
    assert page.field("payload")[0].get_attribute("value") == "a draft"
