"""Sockets that move to I/O threads and back. LEVERET_IO_THREADS runs any other test on those threads too."""
import json
import socket
import ssl
import subprocess

import pytest

from backends import issue
from harness import HOST, PATIENCE, PROGRAM, eventually, running
from mqtt import DISCONNECT, HANGUP, PINGREQ, PINGRESP, PUBACK, Packets, packet

AMQP_TLS_PORT, MQTT_TLS_PORT = 26290, 26291


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("threads")
    lines = ["io_threads = 2", "io_threads.min_load = 0", f"listeners.ssl.1 = {HOST}:{AMQP_TLS_PORT}",
             f"mqtt.listeners.ssl.1 = {HOST}:{MQTT_TLS_PORT}", f"ssl_options.certfile = {issue(folder, 'server')}",
             f"ssl_options.keyfile = {folder}/server.key"]
    with running(folder, *lines, first=6, protocols=["mqtt"]) as started:
        yield started


def offloaded(site):
    return site.metric("leveret_io_thread_sockets")


@pytest.fixture(params=["plain", "tls"])
def connect(request, site):
    clients = []

    def connect_client():
        client = Packets(site.node, connects=False)
        if request.param == "tls":
            client.close()
            context = ssl.create_default_context(cafile=site.node.conf.with_name("server.pem"))
            client.socket = context.wrap_socket(socket.create_connection((HOST, MQTT_TLS_PORT), PATIENCE),
                                                server_hostname=HOST)
        client.connect()
        clients.append(client)
        return client
    yield connect_client
    for client in clients:
        client.close()
    eventually(lambda: offloaded(site) == 0)


@pytest.mark.parametrize("scheme", ["amqp", "amqps"])
@pytest.mark.parametrize("size, count", [(100, 2000), (700_000, 10)])
def test_every_message_arrives_whole_and_in_order(site, scheme, size, count):
    port = AMQP_TLS_PORT if scheme == "amqps" else site.node.port
    flags = f"--producers 3 --consumers 3 --size {size} --pmessages {count} --confirm 100 --qos 100"
    command = [PROGRAM + "-perf", "--uri", f"{scheme}://{HOST}:{port}", "--interval", "3600", *flags.split(),
               "--delete-queues", "--json", "--ca-file", site.node.conf.with_name("server.pem")]
    assert json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)["consumed"] == 3 * count


def test_a_stalled_socket_comes_back_with_its_output_and_goes_out_again(site, connect):
    subscriber, publisher = connect(), connect()
    subscriber.subscribe("a")
    payloads = [f"{number}" * 1_000_000 for number in range(10)]
    for payload in payloads:
        publisher.publish("a", payload, qos=1)
        publisher.expect(PUBACK)
    eventually(lambda: offloaded(site) == 0)
    assert [subscriber.take().payload == payload for payload in payloads] == [True] * 10
    eventually(lambda: subscriber.ping() or offloaded(site) == 1)


def test_input_that_waits_during_an_alarm_is_kept(site, connect):
    subscriber, publisher = connect(), connect()
    subscriber.subscribe("a", qos=0)
    site.ctl("set_vm_memory_high_watermark", "0")
    for number in range(50):
        publisher.publish("a", f"{number:04}" * 250)
    eventually(lambda: offloaded(site) == 0)
    site.ctl("set_vm_memory_high_watermark", "0.6")
    assert [int(subscriber.take().payload[:4]) for _ in range(50)] == list(range(50))


def test_the_last_words_of_either_side_arrive(connect):
    subscriber, leaver, offender = connect(), connect(), connect()
    subscriber.subscribe("a", qos=0)
    leaver.publish("a", "last")
    leaver.close()
    assert subscriber.take().payload == "last"
    offender.socket.sendall(packet(PINGREQ) * 100 + packet(PINGRESP))
    assert [offender.receive().kind for _ in range(102)] == [PINGRESP] * 100 + [DISCONNECT, HANGUP]


def test_a_light_load_stays_on_the_loop(start):
    light = start("io_threads = 2", "io_threads.min_load = 100", protocols=["mqtt"])
    client = Packets(light.node)
    for _ in range(5):
        client.ping()
    assert offloaded(light) == 0
