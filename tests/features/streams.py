"""What the tests of streams share, with as much of a native client as they need."""
import socket
import struct
import urllib.request
import zlib

from harness import HOST, PATIENCE, eventually
from wire import Refused


def words(first, end):
    return " ".join(str(number) for number in range(first, end))


def group(site, name="g", stream="s"):
    return site.api("GET", f"stream/groups/%2F/{stream}/{name}")


def await_group(site, name="g", stream="s", **wanted):
    eventually(lambda: wanted.items() <= group(site, name, stream).items())


def seek(site, offset, name="g"):
    site.api("PUT", f"stream/groups/%2F/s/{name}", {"offset": offset})


def metric(site, name):
    """The sum over all nodes."""
    total = 0
    for node in site.nodes:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{HOST}:{node.metrics_port}/metrics", timeout=PATIENCE) as page:
            total += sum(int(line.split()[-1]) for line in page.read().decode().splitlines() if line.startswith(name))
    return total


def text(value):
    return struct.pack(">H", len(value)) + value.encode()


def pairs(values):
    return struct.pack(">I", len(values)) + b"".join(text(key) + text(value) for key, value in values.items())


def sized(data):
    return struct.pack(">I", len(data)) + data


class Native:
    """A connection of the stream protocol, for the stream `s`."""

    def __init__(self, node, user="guest", password="guest", vhost="/"):
        self.socket = socket.create_connection((HOST, node.stream_port), PATIENCE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input, self.frames = self.socket.makefile("rb"), []
        self.call(17, pairs({}))
        self.call(18, b"")
        self.call(19, text("PLAIN") + sized(f"\0{user}\0{password}".encode()))
        self.send(20, self.receive(20)[:4] + bytes(4))
        self.call(21, text(vhost))

    def send(self, key, data):
        self.socket.sendall(sized(struct.pack(">HH", key, 1) + data))

    def receive(self, key):
        while not (found := [frame for frame in self.frames if frame[:2] == struct.pack(">H", key)]):
            self.frames.append(self.input.read(struct.unpack(">I", self.input.read(4))[0]))
        self.frames.remove(found[0])
        return found[0][4:]

    def call(self, key, data):
        self.send(key, struct.pack(">I", 1) + data)
        answer = self.receive(key | 0x8000)
        if (code := struct.unpack(">H", answer[4:6])[0]) != 1:
            raise Refused(code, f"command {key}")
        return answer[6:]

    def store(self, name, offset):
        self.send(10, text(name) + text("s") + struct.pack(">Q", offset))

    def stored(self, name):
        return struct.unpack(">Q", self.call(11, text(name) + text("s")))[0]

    def subscribe(self, credit, properties=None):
        """From the first message."""
        self.call(7, b"\0" + text("s") + struct.pack(">HH", 1, credit) + pairs(properties or {}))

    def publish(self, items, reference="p", first_id=1):
        """The items go into one chunk."""
        self.call(1, b"\0" + text(reference) + text("s"))
        numbered = (struct.pack(">Q", first_id + place) + item for place, item in enumerate(items))
        self.send(2, b"\0" + struct.pack(">I", len(items)) + b"".join(numbered))
        confirmed = 0
        while confirmed < len(items):
            confirmed += struct.unpack(">I", self.receive(3)[1:5])[0]
        self.call(6, b"\0")

    def await_turn(self, active):
        """Returns a function that answers, asking for the first message."""
        update = self.receive(26)
        assert update[5] == active
        return lambda: self.send(26 | 0x8000, update[:4] + struct.pack(">HH", 1, 1))

    def chunk(self):
        """Returns the offsets of the next chunk, and its data."""
        chunk = self.receive(8)[1:]
        count, _, _, first, crc = struct.unpack(">IQQQI", chunk[4:36])
        assert zlib.crc32(chunk[48:]) == crc
        return list(range(first, first + count)), chunk[48:]

    def close(self):
        self.input.close()
        self.socket.close()
