"""For tests of bridges: addresses, parameters, and relays that can misbehave."""
import contextlib
import http.server
import json
import socket
import threading

from harness import HOST, eventually


def uri(site, login="guest:guest", vhost="", port=None):
    return f"amqp://{login}@{HOST}:{port or site.nodes[0].port}{vhost}"


def spelt(keys):
    return {key.replace("_", "-"): value for key, value in keys.items()}


def shovel(site, name="s", login="guest:guest", **keys):
    """A key is given as `src_queue="q"`. Both ends are this broker unless they are given."""
    value = spelt({"src_uri": "amqp://", "dest_uri": "amqp://", "reconnect_delay": 0.2} | keys)
    return site.http("PUT", f"parameters/shovel/%2F/{name}", {"value": value}, login)


def await_row(site, path, **wanted):
    """Returns the only row of the listing, once it has those members."""
    def find():
        rows = site.api("GET", path)
        return len(rows) == 1 and wanted.items() <= rows[0].items() and rows[0]
    return eventually(find)


def numbers(first, end):
    return " ".join(map(str, range(first, end)))


def take_without_repeats(reader, count):
    """Acks as it goes. Returns the first arrival of each body, in order."""
    seen = {}
    while len(seen) < count:
        delivery, = reader.take(1)
        seen.setdefault(delivery.body, delivery)
        delivery.ack()
    return " ".join(seen)


class Relay:
    """Passes connections on to a port. `limit` ends each one after so many bytes from the far side."""

    def __init__(self, port, limit=None):
        self.target, self.limit, self.connections = port, limit, 0
        self.listener = socket.create_server((HOST, 0))
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, far = self.listener.accept()[0], socket.create_connection((HOST, self.target))
                self.connections += 1
                threading.Thread(target=self.copy, args=(near, far, None), daemon=True).start()
                threading.Thread(target=self.copy, args=(far, near, self.limit), daemon=True).start()

    @staticmethod
    def copy(source, sink, left):
        with contextlib.suppress(OSError):
            while (left is None or left > 0) and (data := source.recv(min(left or 65536, 65536))):
                sink.sendall(data)
                left = left and left - len(data)
        for end in (source, sink):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()


class ApiRelay:
    """Passes GETs on to a site's HTTP API. `edit(path, answer)` may wait, and may change the answer in place."""

    def __init__(self, site, edit):
        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                path = self.path.removeprefix("/api/")
                answer = site.http("GET", path)
                edit(path, answer.json)
                with contextlib.suppress(OSError):
                    self.send_response(answer.status)
                    self.end_headers()
                    self.wfile.write(json.dumps(answer.json).encode())

        self.server = http.server.ThreadingHTTPServer((HOST, 0), Handler)
        self.url = f"http://guest:guest@{HOST}:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def close(self):
        self.server.shutdown()
        self.server.server_close()
