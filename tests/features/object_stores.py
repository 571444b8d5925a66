"""Object stores that a test can inspect, damage and take down: a directory, and a prefix in a SeaweedFS server."""
import contextlib
import http.client
import http.server
import json
import os
import pathlib
import re
import subprocess
import threading
import uuid

from harness import HOST, PATIENCE, eventually

WEED = os.environ.get("LEVERET_WEED")
KEYS = {"firstkey": "firstsecret", "secondkey": "secondsecret"}
# SeaweedFS names sockets in /tmp after its ports, so an address of our own does not keep two runs apart.
MASTER_PORT, VOLUME_PORT, FILER_PORT, S3_PORT = (11000 + os.getpid() % 1000 * 4 + place for place in range(4))
GRPC_PORT_DISTANCE = 10000
BUCKET = "leveret"


class Directory:
    def __init__(self, root):
        self.root = root
        self.configuration = [f"object_store.url = file://{root}"]

    def names(self):
        """Unlike a glob, a walk tolerates folders that the broker removes meanwhile."""
        return {os.path.relpath(f"{folder}/{file}", self.root) for folder, _, files in os.walk(self.root)
                for file in files} - {"leveret-store"}

    def read(self, name):
        return (self.root / name).read_bytes()

    def write(self, name, data):
        (self.root / name).write_bytes(data)

    def delete(self, name):
        (self.root / name).unlink()

    def backdate(self, name):
        os.utime(self.root / name, (1e9, 1e9))

    @contextlib.contextmanager
    def down(self):
        away = self.root.rename(self.root.with_suffix(".away"))
        try:
            yield
        finally:
            away.rename(self.root)


def exchange(port, method, path, body=None, headers=None):
    with contextlib.closing(http.client.HTTPConnection(HOST, port, PATIENCE)) as connection:
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return response, response.read()


@contextlib.contextmanager
def seaweed(folder):
    identities = [{"name": key, "credentials": [{"accessKey": key, "secretKey": secret}],
                   "actions": ["Admin", "Read", "Write", "List"]} for key, secret in KEYS.items()]
    # This one is for `is_ready`. A broker cannot use it, because the proxy takes only signed requests.
    identities.append({"name": "anonymous", "actions": ["Write"]})
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    command = [WEED, "server", f"-ip={HOST}", f"-ip.bind={HOST}", "-master.telemetry=false", f"-dir={folder}",
               f"-master.port={MASTER_PORT}", f"-volume.port={VOLUME_PORT}", f"-filer.port={FILER_PORT}",
               "-master.volumeSizeLimitMB=64", "-volume.max=64", "-volume.minFreeSpace=0", "-s3", f"-s3.port={S3_PORT}",
               "-s3.port.iceberg=0", f"-s3.config={folder}/s3.json", "-filer.localSocket=filer.sock",
               "-s3.localSocket=s3.sock"]

    def is_ready():
        assert server.poll() is None, (folder / "log").read_text()
        # The first write makes the bucket. A new server holds up the second for about 15 seconds.
        with contextlib.suppress(ConnectionError):
            exchange(FILER_PORT, "PUT", f"/buckets/{BUCKET}/ready", b"ready")
            return exchange(S3_PORT, "PUT", f"/{BUCKET}/ready", b"ready")[0].status == 200

    with (folder / "log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        eventually(is_ready)
        yield
    finally:
        server.kill()
        server.wait()
        for part, port in ("master", MASTER_PORT), ("volume", VOLUME_PORT), ("filer", FILER_PORT), ("s3", S3_PORT):
            pathlib.Path(f"/tmp/seaweedfs-{part}-grpc-{port + GRPC_PORT_DISTANCE}.sock").unlink(missing_ok=True)


class Relay(http.server.BaseHTTPRequestHandler):
    """Passes a request on to SeaweedFS as it is, so that its signature holds."""
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def relay(self):
        bucket = self.server.bucket
        size = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(size)
        if not bucket.is_flowing.is_set():
            bucket.stalled_paths.append(self.path)
            bucket.is_flowing.wait()
        if bucket.is_down or len(body) < size:
            self.close_connection = True
            return
        bucket.last_key = re.search(r"Credential=(\w+)", self.headers["Authorization"])[1]
        response, data = exchange(S3_PORT, self.command, self.path, body, dict(self.headers))
        for name in list(bucket.backdated):
            data = re.sub(rb"(%s</Key>.*?<LastModified>)\d{4}" % re.escape(name.encode()), rb"\g<1>2000", data)
        self.send_response_only(response.status)
        for key, value in response.getheaders():
            if key.lower() not in ("content-length", "transfer-encoding"):
                self.send_header(key, value)
        self.send_header("Content-Length", len(data))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_PUT = do_DELETE = relay

    def log_message(self, *_):
        pass


class Bucket:
    """Brokers reach it through a proxy. The test uses SeaweedFS's filer, and so does not depend on S3's listings."""

    def __init__(self, credentials_file):
        prefix = uuid.uuid4().hex
        self.root, self.credentials_file = f"/buckets/{BUCKET}/{prefix}/", credentials_file
        self.is_down, self.is_flowing, self.stalled_paths = False, threading.Event(), []
        self.backdated, self.last_key = [], None
        self.is_flowing.set()
        self.use_key("firstkey", KEYS["firstkey"])
        self.proxy = http.server.ThreadingHTTPServer((HOST, 0), Relay)
        self.proxy.bucket = self
        threading.Thread(target=self.proxy.serve_forever, args=[0.02]).start()
        self.configuration = [f"object_store.url = s3://{BUCKET}/{prefix}",
                              f"object_store.endpoint = http://{HOST}:{self.proxy.server_port}",
                              f"object_store.credentials_file = {credentials_file}"]

    def close(self):
        self.proxy.shutdown()
        self.proxy.server_close()

    def use_key(self, key, secret):
        draft = self.credentials_file.with_suffix(".new")
        draft.write_text(f"[default]\naws_access_key_id = {key}\naws_secret_access_key = {secret}\n")
        draft.rename(self.credentials_file)

    def names(self, folder=""):
        response, data = exchange(FILER_PORT, "GET", f"{self.root}{folder}?limit=10000",
                                  headers={"Accept": "application/json"})
        found = set()
        for entry in response.status != 404 and json.loads(data)["Entries"] or []:
            name, is_folder = entry["FullPath"].removeprefix(self.root), entry["Mode"] >> 31
            found |= self.names(name + "/") if is_folder else {name}
        return found

    def ask_filer(self, method, name, body=None):
        response, data = exchange(FILER_PORT, method, self.root + name, body)
        assert response.status < 300, data
        return data

    def read(self, name):
        return self.ask_filer("GET", name)

    def write(self, name, data):
        self.ask_filer("PUT", name, data)

    def delete(self, name):
        self.ask_filer("DELETE", name)

    def backdate(self, name):
        """S3 cannot set an object's time, so the proxy changes it in listings."""
        self.backdated.append(name)

    @contextlib.contextmanager
    def down(self):
        self.is_down = True
        try:
            yield
        finally:
            self.is_down = False

    @contextlib.contextmanager
    def stalled(self):
        self.is_flowing.clear()
        try:
            yield
        finally:
            self.is_flowing.set()
