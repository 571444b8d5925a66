"""A STOMP client that sends single frames, over TCP or a WebSocket, and whose calls return with their receipts."""
import collections
import itertools
import re

import websocket

from harness import HOST, PATIENCE
from wire import dial

ESCAPES = {"\\": "\\\\", "\n": "\\n", "\r": "\\r", ":": "\\c"}
MEANINGS = {escape: meaning for meaning, escape in ESCAPES.items()}
STREAM = {"ack": "client", "prefetch_count": 100}

Frame = collections.namedtuple("Frame", "command headers body")
numbers = itertools.count()


class Refused(Exception):
    """The broker has sent an ERROR."""

    def __init__(self, frame):
        super().__init__(f"{frame.headers['message']}: {frame.body.decode(errors='replace')}")
        self.headers = frame.headers


def encode(command, body=b"", **headers):
    """A header is given as `auto_delete=True`, for `auto-delete:true`. One that is None is left out."""
    def text(value):
        return str(value).lower() if isinstance(value, bool) else str(value).translate(str.maketrans(ESCAPES))
    lines = [f"{text(name.replace('_', '-'))}:{text(value)}" for name, value in headers.items() if value is not None]
    return "\n".join([command, *lines, "", ""]).encode() + (body.encode() if isinstance(body, str) else body) + b"\0"


def unescape(text):
    return re.sub(r"\\.", lambda found: MEANINGS[found[0]], text)


def proxied(port, address):
    connection = dial(port)
    connection.sendall(f"PROXY TCP4 {address} 10.0.0.1 1234 {port}\r\n".encode())
    return connection


class WebSocket(websocket.WebSocket):
    """It stands in for a socket."""

    def __init__(self, port, over=None, origin=None, path="/ws", **options):
        super().__init__(skip_utf8_validation=True)
        self.connect(f"ws://{HOST}:{port}{path}", socket=over or dial(port), timeout=PATIENCE, origin=origin,
                     suppress_origin=not origin, **options)
        self.rest = b""

    def sendall(self, data):
        self.send_binary(data)

    def recv(self, size):
        if not self.rest:
            try:
                opcode, data = self.recv_data()
            except websocket.WebSocketConnectionClosedException:
                return b""
            self.rest = b"" if opcode == websocket.ABNF.OPCODE_CLOSE else data
        part, self.rest = self.rest[:size], self.rest[size:]
        return part

    def close(self):
        self.shutdown()


class Stomp:
    """It logs in unless `version` is None. `over` is a socket to use, and the rest are headers of the CONNECT."""

    def __init__(self, node, login="guest", passcode="guest", version="1.2", over=None, **headers):
        self.socket = over or dial(node.stomp_port)
        self.input, self.version, self.arrived = b"", version, collections.deque()
        if version:
            self.write("CONNECT", accept_version=version, login=login, passcode=passcode, **headers)
            self.connected = self.receive()
            assert self.connected.command == "CONNECTED"

    def write(self, command, body=b"", **headers):
        self.socket.sendall(encode(command, body, **headers))

    def fill(self):
        if not (more := self.socket.recv(1 << 20)):
            raise ConnectionError("the broker has hung up")
        self.input += more

    def receive(self):
        """Returns the next frame, or raises it if it is an ERROR."""
        while b"\n\n" not in self.input.lstrip(b"\n"):
            self.fill()
        head, self.input = self.input.lstrip(b"\n").split(b"\n\n", 1)
        command, *lines = head.decode(errors="replace").split("\n")
        headers = dict(map(unescape, line.split(":")) for line in reversed(lines))
        size = int(headers.get("content-length", 0))
        while len(self.input) <= size:
            self.fill()
        assert self.input[size] == 0
        frame, self.input = Frame(command, headers, self.input[:size]), self.input[size + 1:]
        if command == "ERROR":
            raise Refused(frame)
        return frame

    def receipt(self):
        """Returns the id of the next one."""
        while (frame := self.receive()).command == "MESSAGE":
            self.arrived.append(frame)
        return frame.headers["receipt-id"]

    def call(self, command, body=b"", **headers):
        receipt = f"r{next(numbers)}"
        self.write(command, body, receipt=receipt, **headers)
        assert self.receipt() == receipt

    def send(self, destination, words, **headers):
        """Sends a message for each word."""
        for word in words.split():
            self.call("SEND", word, destination=destination, **headers)

    def subscribe(self, destination, id="0", **headers):
        self.call("SUBSCRIBE", destination=destination, id=id, **headers)
        return self

    def get(self):
        frame = self.arrived.popleft() if self.arrived else self.receive()
        assert frame.command == "MESSAGE"
        return frame

    def expect(self, words):
        """Takes messages with those bodies, where a star means redelivered. Returns a list, or the only one."""
        taken = [self.get() for _ in words.split()]
        assert [each.body.decode() + "*" * (each.headers["redelivered"] == "true") for each in taken] == words.split()
        return taken if len(taken) > 1 else taken[0]

    def settle(self, message, command="ACK", **headers):
        name = "id" if self.version == "1.2" else "message_id"
        self.call(command, **{name: message.headers["message-id"]}, **headers)

    def await_hangup(self):
        try:
            frame = self.receive()
        except ConnectionError:
            return
        raise AssertionError(f"the broker has sent {frame}")

    def disconnect(self):
        self.call("DISCONNECT")
        self.await_hangup()
