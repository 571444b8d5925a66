"""MQTT.js, over TCP and over WebSocket."""
import json
import pathlib
import subprocess

import pytest

from harness import HOST, PATIENCE


@pytest.mark.parametrize("transport", ["tcp", "websocket"])
def test_a_session_with_a_retained_message_and_a_will(broker, topic, version, transport):
    node = broker.node
    url = f"mqtt://{HOST}:{node.mqtt_port}" if transport == "tcp" else f"ws://{HOST}:{node.web_mqtt_port}/ws"
    command = ["node", pathlib.Path(__file__).parent / "mqttjs/session.js", url, str(version), topic]
    seen = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=PATIENCE).stdout)
    assert seen == ["retained kept", "live 100000 bytes", "session present", "queued", "will"]
