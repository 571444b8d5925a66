"""Runs the examples of docs/guide/recipes.md."""
import collections
import contextlib
import json
import pathlib
import runpy
import sqlite3
import types

import pytest

from harness import eventually

IDLE = 0.05


def example(name):
    return types.SimpleNamespace(**runpy.run_path(pathlib.Path(__file__).parents[2] / "docs/examples" / f"{name}.py"))


def test_the_outbox_relay_publishes_each_row_once_across_a_crash(site):
    outbox, database = example("outbox_relay"), sqlite3.connect(":memory:")
    database.executescript("""
        CREATE TABLE outbox (id INTEGER PRIMARY KEY AUTOINCREMENT, body TEXT);
        INSERT INTO outbox (body) VALUES ('a'), ('b'), ('c');
        CREATE TRIGGER crash BEFORE DELETE ON outbox WHEN old.body = 'b' BEGIN SELECT raise(ABORT, 'crash'); END""")
    outbox.declare(site.channel)
    with pytest.raises(sqlite3.Error):
        outbox.relay(database, site.channel)
    database.execute("DROP TRIGGER crash")
    site.disrupt("orders")
    outbox.relay(database, site.channel)
    reader = site.read("orders")
    reader.expect("a b c")
    reader.expect_nothing()


def test_the_ordered_worker_stops_one_account_until_its_payment_is_redriven(broker):
    worker, handled, attempts, broken = example("ordered_worker"), [], collections.Counter(), {b"ann-2"}

    def handle(payment):
        attempts[payment] += 1
        if payment in broken:
            raise ValueError(payment)
        handled.append(payment.decode())

    def work_until(condition):
        with contextlib.closing(broker.connect().connection) as connection:
            channel = connection.channel()
            eventually(lambda: worker.work(channel, handle, IDLE) or condition())

    worker.declare(broker.channel)
    for payment in "ann-1 ann-2 bob-1 ann-3 bob-2".split():
        worker.submit(broker.channel, payment[:3], payment.encode())
    work_until(lambda: broker.count("payments.dead") == 1 and len(handled) == 3)
    assert sorted(handled) == ["ann-1", "bob-1", "bob-2"] and attempts[b"ann-2"] == 3

    broken.clear()
    assert "ann-2" in broker.ctl("peek", "payments.dead")
    broker.ctl("redrive", "payments.dead")
    work_until(lambda: len(handled) == 5)
    assert handled[3:] == ["ann-2", "ann-3"]


def test_the_read_model_is_rebuilt_by_replay(broker):
    model = example("read_model")

    def build():
        database, channel = sqlite3.connect(":memory:"), broker.connect()
        model.create(database)
        eventually(lambda: model.project(database, channel, IDLE) or
                   broker.api("GET", "stream/groups/%2F/ledger/balances")["lag"] == 0)
        channel.connection.close()
        return dict(database.execute("SELECT account, amount FROM balances"))

    model.declare(broker.channel)
    for account, amount in ("ann", 5), ("bob", 7), ("ann", 1):
        broker.channel.basic_publish("", "ledger", json.dumps({"account": account, "amount": amount}))
    assert build() == {"ann": 6, "bob": 7}
    broker.ctl("seek_stream_group", "ledger", "balances", "first")
    assert build() == {"ann": 6, "bob": 7}
