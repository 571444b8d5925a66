"""An AMQP 1.0 client that sends single frames, for what a library will not send or show."""
import struct
import types

from proton import Described, symbol, ubyte, uint, ulong, ushort

from amqp10 import decode, encode
from wire import dial

SASL_HEADER, AMQP_HEADER = b"AMQP\3\1\0\0", b"AMQP\0\1\0\0"
COMPOSITES = {
    "open": (0x10, "container hostname frame_max channel_max idle_timeout"),
    "begin": (0x11, "remote_channel next_outgoing_id incoming_window outgoing_window handle_max"),
    "attach": (0x12, "name handle is_receiver send_mode receive_mode source target unsettled incomplete_unsettled "
                     "delivery_count message_size_max offered desired properties"),
    "flow": (0x13, "next_incoming_id incoming_window next_outgoing_id outgoing_window handle delivery_count credit "
                   "available drain echo properties"),
    "transfer": (0x14, "handle id tag format settled more receive_mode state resume aborted"),
    "disposition": (0x15, "is_receiver first last settled state"),
    "detach": (0x16, "handle closed error"),
    "end": (0x17, "error"),
    "close": (0x18, "error"),
    "accepted": (0x24, ""),
    "source": (0x28, "address"),
    "target": (0x29, "address"),
    "mechanisms": (0x40, "names"),
    "init": (0x41, "mechanism response"),
    "challenge": (0x42, "challenge"),
    "response": (0x43, "response"),
    "outcome": (0x44, "code"),
}
INTEGER_TYPES = {"channel_max": ushort, "send_mode": ubyte, "receive_mode": ubyte, "message_size_max": ulong}
WIDE_WINDOW = 1 << 20


def composite(kind, **fields):
    """A plain integer gets the type of its field."""
    code, names = COMPOSITES[kind]
    assert set(fields) <= set(names.split())
    return Described(ulong(code), [INTEGER_TYPES.get(name, uint)(fields[name]) if type(fields.get(name)) is int
                                   else fields.get(name) for name in names.split()])


def frame(body, channel=0, is_sasl=False):
    return struct.pack(">IBBH", 8 + len(body), 2, is_sasl, channel) + body


class Frames:
    """Unless told otherwise, it logs in and begins a session on channel 0."""

    def __init__(self, node, logs_in=True, window=WIDE_WINDOW, **open_fields):
        self.socket = dial(node.port)
        self.input = self.socket.makefile("rb")
        self.sent_count = self.received_count = 0  # Of transfers, on any channel.
        if logs_in:
            self.log_in()
            self.open = self.call("open", container="frames", **open_fields)
            self.begin(0, window)

    def exchange_headers(self, header):
        self.socket.sendall(header)
        return self.input.read(len(header))

    def log_in(self):
        assert self.exchange_headers(SASL_HEADER) == SASL_HEADER
        self.expect("mechanisms")
        self.send("init", mechanism=symbol("PLAIN"), response=b"\0guest\0guest")
        assert self.expect("outcome").code == 0
        assert self.exchange_headers(AMQP_HEADER) == AMQP_HEADER

    def send(self, kind, payload=b"", channel=0, **fields):
        self.sent_count += kind == "transfer"
        self.socket.sendall(frame(encode(composite(kind, **fields)) + payload, channel, COMPOSITES[kind][0] >= 0x40))

    def receive(self):
        """Returns the fields of the next frame, whose kind may be `empty`, or `hangup` if there is none."""
        try:
            head = self.input.read(8)
        except ConnectionResetError:
            head = b""
        if not head:
            return types.SimpleNamespace(kind="hangup")
        size, _, _, channel = struct.unpack(">IBBH", head)
        if size == 8:
            return types.SimpleNamespace(kind="empty")
        body = self.input.read(size - 8)
        value, length = decode(body)
        kind, = (kind for kind, (code, _) in COMPOSITES.items() if code == value.descriptor)
        names = COMPOSITES[kind][1].split()
        self.received_count += kind == "transfer"
        fields = dict(zip(names, value.value + [None] * len(names)))
        return types.SimpleNamespace(kind=kind, channel=channel, size=size, payload=body[length:], **fields)

    def expect(self, kind):
        """Passes over flows and empty frames, unless one of those is wanted."""
        while (got := self.receive()).kind != kind:
            assert got.kind in ("flow", "empty"), got
        return got

    def expect_error(self, kind):
        """Returns its condition."""
        return self.expect(kind).error.value[0]

    def call(self, kind, **fields):
        self.send(kind, **fields)
        return self.expect(kind)

    def begin(self, channel, window=WIDE_WINDOW):
        answer = self.call("begin", channel=channel, next_outgoing_id=0, incoming_window=window,
                           outgoing_window=WIDE_WINDOW)
        self.first_incoming_id = answer.next_outgoing_id
        return answer

    def attach(self, handle, address, is_receiver, **fields):
        self.send("attach", **{"name": f"link{handle}", "handle": handle, "is_receiver": is_receiver,
                               "source": composite("source", address=address if is_receiver else None),
                               "target": composite("target", address=None if is_receiver else address),
                               "delivery_count": None if is_receiver else 0} | fields)

    def attach_sender(self, handle, address, **fields):
        """Returns the flow that grants its credit."""
        self.attach(handle, address, False, **fields)
        assert self.expect("attach").target
        return self.expect("flow")

    def attach_receiver(self, handle, address, **fields):
        """Returns the link's delivery count."""
        self.attach(handle, address, True, **fields)
        return int(self.expect("attach").delivery_count)

    def flow(self, window=WIDE_WINDOW, **fields):
        self.send("flow", **{"next_incoming_id": serial(self.first_incoming_id + self.received_count),
                             "incoming_window": window, "next_outgoing_id": self.sent_count,
                             "outgoing_window": WIDE_WINDOW} | fields)

    def transfer(self, handle, number, payload, **fields):
        self.send("transfer", payload, **{"handle": handle, "id": number, "tag": b"%d" % number, "format": 0} | fields)


def serial(number):
    return number % (1 << 32)
