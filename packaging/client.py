"""For test-install: publishes a message to a queue of each type, or consumes them, and fetches the console."""
import http.client
import sys

import pika


def main(task: str) -> None:
    channel = pika.BlockingConnection().channel()
    channel.confirm_delivery()
    channel.basic_qos(prefetch_count=1)
    for kind in "classic", "quorum", "stream":
        channel.queue_declare(kind, passive=task != "publish", durable=True, arguments={"x-queue-type": kind})
        if task == "publish":
            channel.basic_publish("", kind, kind, pika.BasicProperties(delivery_mode=2), mandatory=True)
            continue
        start = {"x-stream-offset": "first"} if kind == "stream" else None
        assert next(channel.consume(kind, arguments=start, inactivity_timeout=60))[2] == kind.encode()
        channel.cancel()
    web = http.client.HTTPConnection("localhost", 15672)
    web.request("GET", "/console.js")
    assert web.getresponse().status == 200


main(sys.argv[1])
