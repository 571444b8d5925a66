"""Lets the tests of AMQP 1.0, MQTT and STOMP share running brokers, each with names and clients of its own."""
import itertools

from amqp10 import Client, name_of

numbers = itertools.count()


class SharedSite:
    """One test's use of a site. Queues are declared on its first node, and clients go to its last."""

    def __init__(self, site):
        self.site, self.node, self.clients = site, site.nodes[-1], []

    def name(self):
        return f"n{next(numbers)}"

    def await_topology(self):
        """Returns once the clients' node knows all that has been declared."""
        if len(self.site.nodes) > 1:
            self.site.through(self.node).api("PUT", "global-parameters/barrier", {"value": next(numbers)})

    def api(self, method, path, body=None):
        self.site.api(method, path, body)
        self.await_topology()

    def declare(self, kind="classic", name=None, **arguments):
        """Returns the queue's name."""
        name = name or self.name()
        self.site.declare(name, kind, **arguments)
        self.await_topology()
        return name

    def queue(self, kind="classic", **arguments):
        """Returns the address of a new queue."""
        return "/queues/" + self.declare(kind, **arguments)

    def queue_with_dead_letters(self, kind, dead_kind="classic", **arguments):
        """Returns both addresses."""
        dead = self.declare(dead_kind)
        return self.queue(kind, dead_letter_exchange="", dead_letter_routing_key=dead, **arguments), "/queues/" + dead

    def bind(self, address, exchange, key):
        self.site.channel.queue_bind(name_of(address), exchange, key)
        self.await_topology()

    def user(self, configure="", write="", read=""):
        """Returns the name, which is the password too."""
        name = self.name()
        self.api("PUT", f"users/{name}", {"password": name, "tags": ""})
        self.api("PUT", f"permissions/%2F/{name}", {"configure": configure, "write": write, "read": read})
        return name

    def connect(self, *arguments, kind=Client, **options):
        self.clients.append(kind(self.node, *arguments, **options))
        return self.clients[-1]

    def close(self):
        for client in self.clients:
            client.socket.close()
