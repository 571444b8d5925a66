"""Servers for the back ends of logins, on the harness's loopback address: a real slapd, and a small HTTP service."""
import base64
import contextlib
import http.server
import signal
import socket
import ssl
import subprocess
import threading
import urllib.parse

from harness import HOST, PATIENCE, eventually

BASE = "dc=test"
ADMIN, ADMIN_PASSWORD = f"cn=admin,{BASE}", "admin-password"
USER_PATTERN = f"cn=${{username}},ou=people,{BASE}"


def issue(folder, name, host=HOST):
    """Makes NAME.pem, a self-signed certificate for that address, and NAME.key. Returns the first."""
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
                    "-subj", f"/CN={name}", "-addext", f"subjectAltName=IP:{host},DNS:{name}.test",
                    "-keyout", f"{name}.key", "-out", f"{name}.pem"], cwd=folder, check=True, capture_output=True)
    return folder / f"{name}.pem"


def ber(tag, *parts):
    content = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    return bytes([tag, 0x82]) + len(content).to_bytes(2, "big") + content


def person(name, password="secret", **attributes):
    """An entry is a DN and its attributes. The name is as a DN has it, escaped."""
    return f"cn={name},ou=people,{BASE}", {"objectClass": "inetOrgPerson", "sn": "-", "userPassword": password,
                                           **attributes}


def group(name, *members):
    return f"cn={name},ou=groups,{BASE}", {"objectClass": "groupOfNames", "member": [dn for dn, _ in members]}


def as_ldif(dn, attributes):
    pairs = [("dn", dn), *((name, value) for name, values in attributes.items()
                           for value in ([values] if isinstance(values, str) else values))]
    return "".join(f"{name}:: {base64.b64encode(value.encode()).decode()}\n" for name, value in pairs) + "\n"


class Slapd:
    """A directory that only those who have bound may read. It serves LDAP with StartTLS, and LDAPS."""

    def __init__(self, folder, entries, port=26400, more=""):
        self.folder, self.port, self.tls_port = folder / f"slapd{port}", port, port + 1
        (self.folder / "data").mkdir(parents=True)
        self.certificate = issue(self.folder, "ldap")
        schemas = "".join(f"include /etc/ldap/schema/{name}.schema\n" for name in ("core", "cosine", "inetorgperson"))
        # With bind_anon_dn, a bind with any DN and an empty password succeeds, as it does in Active Directory.
        (self.folder / "conf").write_text(
            f"{schemas}moduleload back_mdb\nallow bind_anon_dn\nTLSCertificateFile ldap.pem\n"
            f"TLSCertificateKeyFile ldap.key\n{more}\ndatabase mdb\ndbnosync\nsuffix {BASE}\nrootdn {ADMIN}\n"
            f"rootpw {ADMIN_PASSWORD}\ndirectory data\nsizelimit unlimited\n"
            "access to * by users read by anonymous auth\n")
        top = [(BASE, {"objectClass": "domain"}),
               *((f"ou={name},{BASE}", {"objectClass": "organizationalUnit"}) for name in ("people", "groups"))]
        subprocess.run(["/usr/sbin/slapadd", "-q", "-f", "conf"], cwd=self.folder, check=True, text=True,
                       input="".join(as_ldif(*entry) for entry in top + entries))

    def settings(self):
        return [f"auth_ldap.servers.1 = {HOST}", f"auth_ldap.port = {self.port}"]

    def is_up(self):
        assert self.process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.tls_port)) == 0

    def start(self):
        addresses = f"ldap://{HOST}:{self.port} ldaps://{HOST}:{self.tls_port}"
        self.process = subprocess.Popen(["/usr/sbin/slapd", "-d0", "-f", "conf", "-h", addresses], cwd=self.folder)
        eventually(self.is_up)

    def stop(self):
        self.process.send_signal(signal.SIGKILL)
        self.process.wait(PATIENCE)

    def replace(self, dn, **attributes):
        """Gives each of those attributes a list of values."""
        changes = (ber(0x30, ber(10, b"\2"), ber(0x30, ber(4, name), ber(0x31, *(ber(4, value) for value in values))))
                   for name, values in attributes.items())
        with socket.create_connection((HOST, self.port), PATIENCE) as connection:
            for request in (ber(0x60, ber(2, b"\3"), ber(4, ADMIN), ber(0x80, ADMIN_PASSWORD)),
                            ber(0x66, ber(4, dn), ber(0x30, *changes))):
                connection.sendall(ber(0x30, ber(2, b"\1"), request))
                assert (answer := connection.recv(1000)).endswith(b"\x0a\1\0\4\0\4\0"), answer

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *failure):
        self.stop()


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        path, _, query = self.path.partition("?")
        if self.command == "POST":
            assert self.headers["Content-Type"] == "application/x-www-form-urlencoded" and not query
            query = self.rfile.read(int(self.headers["Content-Length"])).decode()
        fields = dict(urllib.parse.parse_qsl(query, keep_blank_values=True))
        self.server.asked.append((self.command, path[1:], fields))
        reply = self.server.decide(path[1:], fields)
        if isinstance(reply, bytes):
            self.close_connection = True
        else:
            status, body = (200, reply) if isinstance(reply, str) else reply
            reply = (f"HTTP/1.1 {status} -\r\nLocation: /elsewhere\r\nContent-Length: {len(body.encode())}\r\n\r\n"
                     f"{body}").encode()
        with contextlib.suppress(OSError):
            self.wfile.write(reply)

    do_GET = do_POST = answer


class Service(http.server.ThreadingHTTPServer):
    """`decide(path, fields)` returns a body, a status and a body, or the bytes to send. `asked` has all requests."""
    request_queue_size = 1024

    def __init__(self, decide, certificate=None):
        super().__init__((HOST, 0), Handler)
        self.decide, self.asked, self.scheme = decide, [], "https" if certificate else "http"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def server_bind(self):
        """That of the base class looks up the address's name."""
        self.socket.bind(self.server_address)

    def settings(self):
        return [f"auth_http.{path}_path = {self.scheme}://{HOST}:{self.socket.getsockname()[1]}/{path}"
                for path in ("user", "vhost", "resource", "topic")]

    def questions(self, path, user):
        return [fields for _, asked, fields in self.asked if asked == path and fields["username"] == user]

    def __exit__(self, *failure):
        self.shutdown()
        self.server_close()
