"""The console finds dead letters wherever they are, and controls messages."""
from browser import card
from harness import eventually
from streams import words

LETTERS = card("Dead letters")


def kill(broker, queue, bodies):
    broker.publish(queue, bodies)
    reader = broker.read(queue, prefetch=200)
    for delivery in reader.take(len(bodies.split())):
        delivery.reject(requeue=False)
    reader.sync()
    reader.close()


def test_dead_letters_are_found_behind_others_and_behind_a_second_exchange(broker, page):
    channel = broker.channel
    channel.exchange_declare("dlx", "direct")
    channel.exchange_declare("second", "fanout")
    for name in [f"bystander{number}" for number in range(5)] + ["dead"]:
        broker.declare(name, "classic")
        channel.queue_bind(name, "second" if name == "dead" else "dlx", name)
    for name in "other", "q":
        broker.declare(name, "classic", dead_letter_exchange="dlx")
        channel.exchange_bind("second", "dlx", name)
    kill(broker, "other", words(0, 101))
    eventually(lambda: broker.count("dead") == 101)
    kill(broker, "q", "mine")
    eventually(lambda: broker.count("dead") == 102)
    page.go("queues/%2F/q")
    page.await_text("In dead\n1 rejected", LETTERS)
    page.await_text("mine", LETTERS)
    page.act("Redrive", within=LETTERS, reason="rejected")
    assert (broker.count("q"), broker.count("dead")) == (1, 101)
    page.await_text("None are waiting", LETTERS)
    page.click("Peek")
    page.await_text("mine", card("Messages"))
    assert "rejected" not in page.text("main summary") and not page.all(card("Dead letters held here"))


def test_a_missing_dead_letter_exchange_is_named(broker, page):
    broker.declare("q", "classic", dead_letter_exchange="nowhere")
    page.go("queues/%2F/q")
    page.await_text("Its dead-letter exchange nowhere does not exist", LETTERS)


def test_a_redrive_takes_a_source_and_says_why_it_moved_nothing(broker, page):
    for name in "gone", "full", "q":
        broker.declare_with_dead_letters(name, "classic", max_length=1, overflow="reject-publish")
        kill(broker, name, f"from-{name}")
    eventually(lambda: broker.count("dead") == 3)
    broker.channel.queue_delete("gone")
    broker.publish("full", "filler")
    page.go("queues/%2F/dead")
    page.open("Redrive")
    page.refuse("Redrive", "1 died in a queue that no longer exists", origin="gone")
    page.refuse("Redrive", "the queue refused one", origin="full")
    page.refuse("Redrive", "3 died in another queue", origin="unheard-of")
    page.confirm("Redrive", origin="q")
    assert (broker.count("q"), broker.count("dead")) == (1, 2)


def test_a_redrive_leaves_redriven_messages_in_their_order(broker):
    broker.declare_with_dead_letters("q", "classic")
    kill(broker, "q", "first")
    eventually(lambda: broker.count("dead") == 1)
    broker.api("POST", "queues/%2F/dead/redrive", {})
    broker.publish("q", "second")
    assert broker.api("POST", "queues/%2F/q/redrive", {})["moved"] == 0
    broker.read("q").expect("first second")


def test_failing_ranks_a_requeue_loop_above_what_is_only_stuck(broker, page):
    broker.declare("stuck", "quorum", delivery_limit=0)
    broker.publish("stuck", words(0, 30))
    reader = broker.read("stuck")
    for delivery in reader.take(30):
        delivery.nack()
    eventually(lambda: broker.queue("stuck")["messages_parked"] == 30)
    broker.restart()
    broker.declare("calm", "classic")
    broker.declare("full", "classic", max_length=1)
    broker.publish("full", "a b c")
    broker.declare("loop", "classic")
    broker.publish("loop", "poison")
    reader = broker.read("loop")
    for _ in range(5):
        reader.expect("poison").nack()
    reader.expect("poison")
    page.go("")
    eventually(lambda: page.text(card("Failing") + " small").split("\n") == ["5 redelivered", "2 failed", "30 parked"])


def test_parked_messages_are_redriven_moved_and_deleted(broker, page):
    broker.declare("q", "quorum", delivery_limit=0)
    broker.declare("aside", "classic")
    broker.publish("q", "a b c")
    reader = broker.read("q")
    for delivery in reader.expect("a b c"):
        delivery.nack()
    eventually(lambda: broker.queue("q")["messages_parked"] == 3)
    page.go("queues/%2F/q")
    parked = card("Parked messages")
    page.await_text("3 delivery_limit", parked)
    page.find(f"{parked} summary").click()
    page.act("Delete message", within=parked)
    page.act("Move", within=parked, to="aside", count="1")
    page.act("Redrive", within=parked)
    reader.expect("c")
    broker.read("aside").expect("b")


def test_messages_are_searched_deleted_moved_paused_and_traced_to_their_holder(broker, page):
    for name in "q", "aside":
        broker.declare(name, "quorum")
    broker.publish("q", "apple banana", headers={"shop": "north"})
    broker.publish("q", "cherry damson", headers={"shop": "south"})
    page.go("queues/%2F/q")
    page.submit("Peek", contains="nan")
    eventually(lambda: page.text(".message summary code") == "banana")
    page.find(".message summary").click()
    page.act("Delete message")
    page.await_text("None match", card("Messages"))
    page.submit("Peek", contains="", wanted={"shop": "south"})
    eventually(lambda: page.text(".message summary code").split() == ["cherry", "damson"])
    page.act("Move", to="aside", headers={"shop": "south"})
    broker.read("aside").expect("cherry damson")
    page.act("Pause")
    page.await_text("paused", ".about")
    reader = broker.read("q")
    reader.expect_nothing()
    page.act("Unpause")
    reader.expect("apple")
    page.await_text(reader.tag, card("Unacked messages"))
    page.act("Purge")
    page.go("audit?search=purge")
    page.await_text("guest", "tbody")
