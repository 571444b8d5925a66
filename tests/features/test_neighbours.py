"""A client that stalls, floods or hoards connections harms no other."""
import concurrent.futures
import contextlib
import resource
import subprocess
import threading

from pika.spec import Basic, Channel, Confirm, Queue, Tx

from capped import capped
from harness import eventually
from streams import Native, pairs, text
from wire import Amqp, Web, authorization, await_hangup, dial, method_frame, publish_frames

PERSISTENT = b"\x10\0\2"


def exchange_messages(client, queue, count=20):
    """Each is confirmed, and then read back."""
    client.call(Queue.Declare(queue=queue, durable=True, arguments={"x-queue-type": "quorum"}))
    client.call(Confirm.Select())
    for number in range(count):
        client.send(publish_frames(queue, b"%d" % number, properties=PERSISTENT))
        assert isinstance(client.receive(), Basic.Ack)
        client.call(Basic.Get(queue=queue, no_ack=True))
        client.receive()
        assert client.receive() == b"%d" % number


def test_stalled_consumers_hold_back_only_their_own_messages(tmp_path):
    with capped(tmp_path, mib=160, seconds=15) as site:
        for queue, kind in (("c", "classic"), ("s", "stream")):
            site.declare(queue, kind)
            site.channel.queue_bind(queue, "amq.fanout")
        stalled, native, publisher = Amqp(site.node), Native(site.node), Amqp(site.node)
        stalled.call(Basic.Consume(queue="c", no_ack=True))
        native.subscribe(65535)
        publisher.send(method_frame(Confirm.Select(nowait=True)))
        message = publish_frames("", bytes(1 << 20), "amq.fanout", PERSISTENT)
        for _ in range(200):
            publisher.send(message)
        while publisher.receive().delivery_tag < 200:
            pass
        left = site.count("c")
        assert left > 150
        other = Amqp(site.node)
        other.call(Basic.Consume(queue="c", no_ack=True))
        for _ in range(left - 20):
            while not isinstance(other.receive(), Basic.Deliver):
                pass
        exchange_messages(Amqp(site.node), "other")


def test_a_flooding_publisher_leaves_room_for_others(tmp_path):
    with capped(tmp_path, mib=160, seconds=20) as site, concurrent.futures.ThreadPoolExecutor() as pool:
        site.declare("flooded", "quorum")
        flooder, over = Amqp(site.node), threading.Event()

        def flood():
            burst = publish_frames("flooded", bytes(1000), properties=PERSISTENT) * 1000
            while not over.is_set():
                flooder.send(burst)
        flooding = pool.submit(flood)
        try:
            eventually(lambda: site.count("flooded") > 50000)
            exchange_messages(Amqp(site.node), "other", 10)
            assert Web(site.node).call("GET", "queues/%2F/other")["name"] == "other"
        finally:
            over.set()
        flooding.result()


def test_others_get_a_turn_between_rollbacks(tmp_path):
    with capped(tmp_path) as site:
        site.declare("q", "classic")
        site.publish("q", "a")
        client = Amqp(site.node)
        client.call(Channel.Open(), 2)
        client.call(Tx.Select())
        client.call(Basic.Get(queue="q"))
        assert [client.receive(), client.receive()][1] == b"a"
        client.send((method_frame(Basic.Ack(1)) + method_frame(Tx.Rollback())) * 50 + method_frame(Basic.Qos(), 2))
        answers = [type(client.receive()) for _ in range(51)]
        assert answers.count(Tx.RollbackOk) == 50 and answers.index(Basic.QosOk) < 50


def test_slow_handshakes_are_ended_and_keep_nobody_waiting(tmp_path):
    with capped(tmp_path, "handshake_timeout = 3000") as site:
        slow = [dial(port) for port in (site.node.port, site.node.stream_port) for _ in range(200)]
        for connection in slow[::2]:
            connection.sendall(b"\0\0")
        exchange_messages(Amqp(site.node), "other")
        Native(site.node).call(13, text("s") + pairs({}))
        assert not any(await_hangup(connection) for connection in slow)
        assert "the handshake took too long" in site.log


def test_slow_http_requests_make_way_when_the_port_is_full(tmp_path):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with capped(tmp_path, mib=64) as site:
        slow = [dial(site.node.http_port) for _ in range(1024)]
        for connection in slow:
            connection.sendall(b"GET /api/overview HTTP/1.1\r\n")
        exchange_messages(Amqp(site.node), "other")
        assert Web(site.node).call("GET", "whoami")["name"] == "guest"
        await_hangup(slow[0])
        assert "it has made no request for a while" in site.log


def has_read_all(connection):
    """Whether nothing is queued in any socket at either end of the connection's port."""
    end = "{}:{}".format(*connection.getpeername())
    rows = subprocess.check_output(["ss", "-Htn", f"src {end} or dst {end}"], text=True).splitlines()
    return all(row.split()[1:3] == ["0", "0"] for row in rows)


def test_slow_http_bodies_make_way(tmp_path):
    def is_taken():
        with contextlib.suppress(ConnectionError):
            return Web(site.node).ask("PUT", "queues/%2F/q", b"{}" + b" " * 900000).status < 300

    with capped(tmp_path, "management.http.max_body_size = 1000000", mib=64, seconds=10) as site:
        slow = [dial(site.node.http_port) for _ in range(9)]
        for connection in slow:
            connection.sendall(b"PUT /api/vhosts/v HTTP/1.1\r\nContent-Length: 1000000\r\n\r\n" + bytes(940000))
        eventually(lambda: has_read_all(slow[0]))
        eventually(is_taken)
        await_hangup(slow[0])


def test_stalled_readers_of_listings_make_way(tmp_path):
    with capped(tmp_path, mib=600, seconds=20) as site:
        web, path = Web(site.node), "queues?sort=arguments.note"
        for number in range(30):
            web.call("PUT", f"queues/%2F/{number}", {"arguments": {"note": "n" * 1000000}})
        request = f"GET /api/{path} HTTP/1.1\r\nAuthorization: {authorization('guest', 'guest')}\r\n\r\n"
        # Each holds 30 MB of values to sort by, so that nine fill the budget.
        stalled = []
        for _ in range(9):
            stalled.append(dial(site.node.http_port))
            stalled[-1].sendall(request.encode())
            stalled[-1].recv(1)
        eventually(lambda: web.ask("GET", path + "&columns=name").status == 200)
        assert "it does not read its answer" in site.log


def test_running_out_of_descriptors_leaves_clients_and_the_store_theirs(tmp_path):
    with capped(tmp_path, descriptors=200) as site:
        early = Amqp(site.node)
        hoard = [dial(site.node.port) for _ in range(300)]
        eventually(lambda: "new connections are kept waiting" in site.log)
        for number in range(100):
            early.call(Queue.Declare(queue=f"s{number}", durable=True, arguments={"x-queue-type": "stream"}))
            early.send(publish_frames(f"s{number}", bytes(100000), properties=PERSISTENT))
        exchange_messages(early, "early")
        assert "early" in site.ctl("list_queues") and Web(site.node).call("GET", "whoami")
        for connection in hoard:
            connection.close()
        exchange_messages(Amqp(site.node), "late")


def test_listeners_wait_while_the_system_gives_no_descriptor(tmp_path):
    with capped(tmp_path) as site:
        pid = site.node.process.pid
        limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (0, limits[1]))
        with dial(site.node.http_port):
            eventually(lambda: "new HTTP connections are kept waiting: Too many open files" in site.log)
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
        assert Web(site.node).call("GET", "whoami")
