"""STOMP over WebSocket, with single messages and with stomp.js in Chromium."""
import contextlib
import pathlib
import signal

import pytest
from websocket import ABNF, WebSocketBadStatusException

from backends import Service
from browser import Browser
from harness import HOST, PATIENCE
from stomp_frames import Refused, WebSocket, encode

LIBRARY = pathlib.Path(__file__).parent / "stompjs/node_modules/@stomp/stompjs/bundles/stomp.umd.js"
PRELUDE = """
    window.connect = (url) => new Promise((resolve, reject) => {
        const client = new StompJs.Client({
            brokerURL: url, connectHeaders: { login: "guest", passcode: "guest" }, reconnectDelay: 0,
            onConnect: () => resolve(client), onStompError: (frame) => reject(new Error(frame.body)) })
        client.activate()
    })
    window.withReceipt = (client, act) => new Promise((resolve) => {
        const receipt = `r${Math.random()}`
        client.watchForReceipt(receipt, resolve)
        act(receipt)
    })
    window.take = (client, destination, isLast, headers) => new Promise((resolve) => {
        const taken = []
        client.subscribe(destination, (message) => taken.push(message) && isLast(taken) && resolve(taken), headers)
    })"""


@pytest.fixture(scope="session")
def chromium(tmp_path_factory):
    driver = Browser(tmp_path_factory.mktemp("downloads")).driver
    try:
        with Service(lambda path, fields: "<!doctype html><title>STOMP</title>") as pages:
            driver.get(f"http://{HOST}:{pages.socket.getsockname()[1]}/")
        driver.set_script_timeout(PATIENCE)
        driver.execute_script(LIBRARY.read_text() + PRELUDE)
        yield driver
    finally:
        driver.quit()


@pytest.fixture
def run(broker, chromium):
    """Runs the body of an async function, with a connected `client` and `args`."""
    chromium.execute_script("return connect(arguments[0]).then((made) => { window.client = made })",
                            f"ws://{HOST}:{broker.node.web_stomp_port}/ws")
    yield lambda script, *args: chromium.execute_script(f"return (async (args) => {{ {script} }})(arguments)", *args)
    chromium.execute_script("return client.deactivate()")


def test_stomp_js_sends_and_acknowledges(broker, client, run):
    source = broker.queue("quorum")
    assert run("""
        const [destination] = args
        const transaction = client.begin()
        client.publish({ destination, body: "é", headers: { transaction: transaction.id, k: "a:b" } })
        transaction.commit()
        await withReceipt(client, (receipt) => client.publish({ destination, body: "b", headers: { receipt } }))
        const [first] = await take(client, destination, (taken) => taken.length === 2, { ack: "client-individual" })
        await withReceipt(client, (receipt) => first.ack({ receipt }))
        const result = [client.webSocket.protocol, client.connectedVersion, first.body, first.headers.k]
        await client.deactivate()
        return result""", source) == ["v12.stomp", "1.2", "é", "a:b"]
    client.subscribe(source).expect("b*")


def test_stomp_js_sends_a_large_binary_body(broker, client, run):
    source = broker.queue()
    run("""
        const [destination] = args
        const binaryBody = Uint8Array.from({ length: 256000 }, (_, index) => index)
        await withReceipt(client, (receipt) => client.publish({ destination, binaryBody, headers: { receipt } }))
        """, source)
    assert client.subscribe(source).get().body == bytes(range(256)) * 1000


def test_stomp_js_gets_its_reply(broker, client, run):
    requests = broker.queue()
    run("""
        window.reply = new Promise((resolve) => { client.onUnhandledMessage = resolve })
        client.publish({ destination: args[0], body: "a", headers: { "reply-to": "/temp-queue/t" } })""", requests)
    client.send(client.subscribe(requests).expect("a").headers["reply-to"], "A" * 300000)
    assert run("return (await reply).body") == "A" * 300000


def test_frames_and_messages_need_not_coincide(broker):
    source, socket = broker.queue(), WebSocket(broker.node.web_stomp_port)
    client = broker.connect(over=socket)
    frames = encode("SEND", "a", destination=source) + encode("SEND", "b", destination=source)
    socket.send_frame(ABNF.create_frame(frames[:5], ABNF.OPCODE_TEXT, fin=0))
    socket.ping("p")
    socket.send_frame(ABNF.create_frame(frames[5:9], ABNF.OPCODE_CONT))
    assert socket.recv_data(control_frame=True) == (ABNF.OPCODE_PONG, b"p")
    socket.send_binary(frames[9:])
    client.write("SUBSCRIBE", destination=source, id="0")
    for body in b"a", b"b":
        opcode, data = socket.recv_data()
        assert opcode == ABNF.OPCODE_TEXT and data.startswith(b"MESSAGE\n") and data.endswith(b"\n\n%s\0\n" % body)


def test_guest_from_a_page_of_another_site(broker):
    socket = WebSocket(broker.node.web_stomp_port, origin="https://example.test")
    with contextlib.nullcontext() if broker.is_rabbitmq else pytest.raises(Refused, match="Bad CONNECT"):
        broker.connect(over=socket)


def test_another_path_is_not_found(broker):
    with pytest.raises(WebSocketBadStatusException, match="404"):
        WebSocket(broker.node.web_stomp_port, path="/other")


def test_stomp_js_loses_nothing_with_a_receipt_in_a_failover(broker, run):
    """It comes last, because it ends the site's connections."""
    if len(broker.site.nodes) == 1:
        pytest.skip("it needs a cluster")
    name = broker.declare("quorum")
    leader = broker.site.leader(name)
    send = """
        const [destination, prefix] = args
        window.receipts = [...window.receipts ?? [], ...Array.from({ length: 20 }, (_, index) => withReceipt(
            client, (receipt) => client.publish({ destination, body: prefix + index, headers: { receipt } })))]"""
    run(send + "; await Promise.all(receipts)", f"/amq/queue/{name}", "a")
    assert leader is not broker.node
    leader.process.send_signal(signal.SIGSTOP)
    run(send, f"/amq/queue/{name}", "b")
    leader.stop(signal.SIGKILL)
    try:
        assert run("""
            await Promise.all(receipts)
            return (await take(client, args[0], (taken) => taken.length === 40)).map((message) => message.body)
            """, f"/amq/queue/{name}") == [f"{part}{index}" for part in "ab" for index in range(20)]
    finally:
        leader.start()
