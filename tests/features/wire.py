"""Clients of AMQP and HTTP that send just what they are told to, and read only when they are asked to."""
import base64
import http.client
import json
import socket
import struct

import pika.frame
from pika.spec import Basic, Channel, Connection

from harness import HOST, PATIENCE, Answer

FRAME_MAX = 131072


class Refused(Exception):
    def __init__(self, code, text):
        super().__init__(code, text)
        self.code, self.text = code, text


def dial(port):
    connection = socket.create_connection((HOST, port), PATIENCE)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def await_hangup(connection):
    """Returns what came before it."""
    received = b""
    try:
        while part := connection.recv(1 << 20):
            received += part
    except ConnectionResetError:
        pass
    return received


def frame(kind, channel, payload):
    return struct.pack(">BHI", kind, channel, len(payload)) + payload + b"\xCE"


def method_frame(method, channel=1):
    return pika.frame.Method(channel, method).marshal()


def header_frame(size, properties=b"\0\0", channel=1):
    return frame(2, channel, struct.pack(">HHQ", 60, 0, size) + properties)


def publish_frames(key, body=b"", exchange="", properties=b"\0\0"):
    pieces = (frame(3, 1, body[at:at + FRAME_MAX - 8]) for at in range(0, len(body), FRAME_MAX - 8))
    return b"".join([method_frame(Basic.Publish(0, exchange, key)), header_frame(len(body), properties), *pieces])


class Amqp:
    """A connection with channel 1 open."""

    def __init__(self, node, user="guest", password="guest", vhost="/", frame_max=FRAME_MAX):
        self.socket, self.frame_max = dial(node.port), frame_max
        self.input = self.socket.makefile("rb")
        self.send(b"AMQP\0\0\x09\1")
        self.receive()
        properties = {"capabilities": {"authentication_failure_close": True}}
        self.call(Connection.StartOk(properties, "PLAIN", f"\0{user}\0{password}"), 0)
        self.send(method_frame(Connection.TuneOk(2047, frame_max, 0), 0))
        self.call(Connection.Open(vhost), 0)
        self.call(Channel.Open())

    def send(self, data):
        self.socket.sendall(data)

    def receive_frame(self):
        head = self.input.read(7)
        size = struct.unpack(">I", head[3:])[0]
        assert size + 8 <= self.frame_max
        return pika.frame.decode_frame(head + self.input.read(size + 1))[1]

    def receive(self):
        """Returns a method, properties or a piece of a body. Raises Refused if the channel or the connection closes."""
        got = self.receive_frame()
        if not isinstance(got, pika.frame.Method):
            return got.properties if isinstance(got, pika.frame.Header) else got.fragment
        if isinstance(got.method, (Channel.Close, Connection.Close)):
            raise Refused(got.method.reply_code, got.method.reply_text)
        return got.method

    def call(self, method, channel=1):
        self.send(method_frame(method, channel))
        return self.receive()

    def sync(self):
        """Returns once the broker has acted on all that was sent."""
        self.call(Basic.Qos())

    def close(self):
        self.input.close()
        self.socket.close()


def refusal(attempt, *arguments):
    """The code with which the broker refuses, or None."""
    try:
        attempt(*arguments)
    except Refused as refused:
        return refused.code
    return None


def authorization(user, password):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


class Web:
    """One connection to the HTTP API. Without a user, it does not log in."""

    def __init__(self, node, user="guest", password="guest"):
        self.connection = http.client.HTTPConnection(HOST, node.http_port, PATIENCE)
        self.headers = {"Authorization": authorization(user, password)} if user else {}

    def begin(self, method, path, body=None, **headers):
        """A body of bytes is sent as it is."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        self.connection.request(method, "/api/" + path, data, self.headers | headers)

    def finish(self):
        response = self.connection.getresponse()
        return Answer(response.status, json.loads(response.read() or "null"))

    def ask(self, method, path, body=None, **headers):
        self.begin(method, path, body, **headers)
        return self.finish()

    def call(self, method, path, body=None, **headers):
        answer = self.ask(method, path, body, **headers)
        if answer.status >= 300:
            raise Refused(answer.status, answer.json and answer.json["reason"])
        return answer.json

    def close(self):
        self.connection.close()
