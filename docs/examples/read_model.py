"""Keeps a table of balances up to date from a stream of deposits."""
import json
import sqlite3

from pika.adapters.blocking_connection import BlockingChannel


def declare(channel: BlockingChannel) -> None:
    channel.queue_declare("ledger", durable=True, arguments={"x-queue-type": "stream", "x-retention-hold": True})


def create(database: sqlite3.Connection) -> None:
    database.execute("CREATE TABLE balances (account TEXT PRIMARY KEY, amount INTEGER, last_offset INTEGER)")


def project(database: sqlite3.Connection, channel: BlockingChannel, idle_seconds: float | None = None) -> None:
    """Goes on where the group left off. It returns after `idle_seconds` without an event."""
    channel.basic_qos(prefetch_count=1000)
    arguments = {"x-stream-group": "balances", "x-stream-offset": "first"}
    for method, properties, body in channel.consume("ledger", arguments=arguments, inactivity_timeout=idle_seconds):
        if method is None:
            return
        if "x-stream-skipped" in properties.headers:
            raise RuntimeError("retention has removed events that the balances need")
        event = json.loads(body)
        # An event comes again if its ack was lost. Its offset shows that it has been counted.
        with database:
            database.execute(
                """INSERT INTO balances VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE
                   SET amount = amount + ?2, last_offset = ?3 WHERE last_offset < ?3""",
                (event["account"], event["amount"], properties.headers["x-stream-offset"]))
        channel.basic_ack(method.delivery_tag)
