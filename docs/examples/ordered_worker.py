"""Handles each account's payments in order, with retries, and stops an account at a payment that keeps failing."""
from collections.abc import Callable

from pika import BasicProperties
from pika.adapters.blocking_connection import BlockingChannel


def declare(channel: BlockingChannel) -> None:
    channel.queue_declare("payments.dead", durable=True, arguments={"x-queue-type": "quorum"})
    channel.queue_declare("payments", durable=True, arguments={
        "x-queue-type": "quorum",
        "x-message-group-header": "account",
        "x-message-group-on-failure": "pause",
        "x-delayed-retry-type": "all",
        "x-delayed-retry-min": 100,
        "x-delayed-retry-multiplier": 2,
        "x-delivery-limit": 2,
        "x-isolate-failures": True,
        "x-dead-letter-exchange": "",
        "x-dead-letter-routing-key": "payments.dead",
    })


def submit(channel: BlockingChannel, account: str, payment: bytes) -> None:
    channel.basic_publish("", "payments", payment, BasicProperties(headers={"account": account}, delivery_mode=2))


def work(channel: BlockingChannel, handle: Callable[[bytes], None], idle_seconds: float | None = None) -> None:
    """Any number of these can run at once. It returns after `idle_seconds` without a payment."""
    channel.basic_qos(prefetch_count=100)
    for method, _, payment in channel.consume("payments", inactivity_timeout=idle_seconds):
        if method is None:
            return
        try:
            handle(payment)
        except ValueError:
            channel.basic_reject(method.delivery_tag, requeue=True)
        else:
            channel.basic_ack(method.delivery_tag)
