"""Every case runs on one node, and on three through a node that leads none of the queues declared for the case."""
import contextlib

import proton
import pytest

from backends import issue
from harness import HOST, PROGRAM, Site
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
    site.nodes[-1].configure(
        f"listeners.ssl.1 = {HOST}:{TLS_PORT}", f"ssl_options.certfile = {folder}/server.pem",
        f"ssl_options.keyfile = {folder}/server.key", f"ssl_options.cacertfile = {authority}",
        "ssl_options.verify = verify_peer", "ssl_cert_login_from = common_name", "max_message_size = 2000000",
        "auth_mechanisms.1 = PLAIN", "auth_mechanisms.2 = ANONYMOUS", "auth_mechanisms.3 = EXTERNAL")
    try:
        site.start()
        yield site
    finally:
        site.stop()


@pytest.fixture
def tls(site):
    """For a client with the certificate of the user `certified`."""
    folder = site.node.conf.parent
    domain = proton.SSLDomain(proton.SSLDomain.MODE_CLIENT)
    domain.set_credentials(f"{folder}/certified.pem", f"{folder}/certified.key", None)
    domain.set_trusted_ca_db(f"{folder}/server.pem")
    domain.set_peer_authentication(proton.SSLDomain.VERIFY_PEER)
    return {"address": (HOST, TLS_PORT), "tls": domain}


@pytest.fixture
def broker(site):
    with contextlib.closing(SharedSite(site)) as shared:
        yield shared


@pytest.fixture
def client(broker):
    return broker.connect()


@pytest.fixture(params=["classic", "quorum"])
def kind(request):
    return request.param


@pytest.fixture(params=["classic", "quorum", "stream"])
def any_kind(request):
    return request.param
