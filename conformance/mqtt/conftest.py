"""Every case runs on one node, and on three. There publishers and subscribers use different nodes."""
import contextlib
import ssl

import pytest

from backends import issue
from harness import HOST, PROGRAM, Site
from mqtt import V311, V5, Device
from shared_site import SharedSite
from tokens import issue_with_authority

TLS_PORT = 26290


@pytest.fixture(scope="session", params=[1, 3], ids=["one", "three"])
def site(request, tmp_path_factory):
    if request.param > 1 and PROGRAM.endswith("rabbitmq"):
        pytest.skip("the launcher starts RabbitMQ as a single node")
    folder = tmp_path_factory.mktemp("site")
    issue(folder, "server")
    _, authority = issue_with_authority(folder, "certified")
    site = Site(folder, request.param)
    for node in site.nodes:
        node.listen("mqtt", "web_mqtt")
    site.nodes[-1].configure(
        f"mqtt.listeners.ssl.1 = {HOST}:{TLS_PORT}", f"ssl_options.certfile = {folder}/server.pem",
        f"ssl_options.keyfile = {folder}/server.key", f"ssl_options.cacertfile = {authority}",
        "ssl_options.verify = verify_peer", "ssl_cert_login_from = common_name", "mqtt.ssl_cert_login = true")
    try:
        site.start()
        yield site
    finally:
        site.stop()


@pytest.fixture
def tls(site):
    """For a client with the certificate of the user `certified`."""
    folder = site.node.conf.parent
    context = ssl.create_default_context(cafile=folder / "server.pem")
    context.load_cert_chain(folder / "certified.pem", folder / "certified.key")
    return {"address": (HOST, TLS_PORT), "tls": context}


@pytest.fixture
def broker(site):
    with contextlib.closing(SharedSite(site)) as shared:
        yield shared


@pytest.fixture
def connect(broker):
    """To the last node."""
    return lambda *arguments, **options: broker.connect(*arguments, kind=Device, **options)


@pytest.fixture
def elsewhere(broker):
    """Connects to the middle node."""
    def connect_elsewhere(*arguments, **options):
        nodes = broker.site.nodes
        broker.clients.append(Device(nodes[len(nodes) // 2], *arguments, **options))
        return broker.clients[-1]
    return connect_elsewhere


@pytest.fixture
def publisher(elsewhere):
    return elsewhere()


@pytest.fixture
def topic(broker):
    """A first level that no other case uses."""
    return broker.name()


@pytest.fixture(params=[V311, V5], ids=["3.1.1", "5"])
def version(request):
    return request.param
