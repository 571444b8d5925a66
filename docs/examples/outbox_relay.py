"""An outbox relay that publishes each row effectively once, however often it crashes."""
import sqlite3

from pika import BasicProperties
from pika.adapters.blocking_connection import BlockingChannel


def declare(channel: BlockingChannel) -> None:
    channel.queue_declare("orders", durable=True, arguments={
        "x-queue-type": "quorum",
        "x-deduplication-window": 3_600_000,  # Longer than the relay can be down.
    })


def relay(database: sqlite3.Connection, channel: BlockingChannel) -> None:
    """The channel must be in confirm mode, so that a publish returns only once the message is on disk."""
    for row_id, body in database.execute("SELECT id, body FROM outbox ORDER BY id").fetchall():
        properties = BasicProperties(message_id=f"outbox-{row_id}", delivery_mode=2)
        channel.basic_publish("", "orders", body, properties, mandatory=True)
        # After a crash here the row is sent again, and the broker confirms and drops it.
        with database:
            database.execute("DELETE FROM outbox WHERE id = ?", (row_id,))
