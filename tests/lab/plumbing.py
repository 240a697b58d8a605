"""Ports, waits, background threads and small servers."""

import datetime
import email.utils
import http.server
import ipaddress
import re
import socket
import ssl
import threading
import time
import traceback

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

# Whatever goes wrong in the lab's own threads. A scenario fails unless this stays empty.
FAILURES = []
# A whole JSON string or XML text that is a time. One inside an annotation's own JSON is not.
TIME = re.compile(rb'(?<=[">])\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?=(\.\d+)?(Z|\+00:00)["<])')


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def until(check, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert not FAILURES, FAILURES[0]
        assert time.monotonic() < deadline, f"waited {seconds} s in vain for {what}"
        time.sleep(0.05)
    return result


def stamp(seconds_ago=0):
    moment = datetime.datetime.now(datetime.UTC) - datetime.timedelta(seconds=seconds_ago)
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def epoch(text):
    return datetime.datetime.fromisoformat(text).timestamp()


def http_date(seconds_ahead=0):
    return email.utils.formatdate(time.time() + seconds_ahead, usegmt=True)


def shift_times(body, seconds, before=float("inf")):
    """Moves every time in a JSON or XML body, or only those before a moment."""

    def shift(found):
        moment = datetime.datetime.fromisoformat(f"{found[0].decode()}Z")
        moment += datetime.timedelta(seconds=seconds if moment.timestamp() < before else 0)
        return moment.strftime("%Y-%m-%dT%H:%M:%S").encode()

    return TIME.sub(shift, body)


def redated(headers, seconds_ahead):
    return {name: it for name, it in headers.items() if name.lower() != "date"} | {"Date": http_date(seconds_ahead)}


def background(work):
    def guarded():
        try:
            work()
        except BaseException:
            FAILURES.append(traceback.format_exc(limit=-6))

    thread = threading.Thread(target=guarded, daemon=True)
    thread.start()
    return thread


class Authority:
    """A CA, and a certificate from it for 127.0.0.1 and any host names."""

    def __init__(self, folder, *names):
        folder.mkdir(parents=True)
        self.ca, self.cert, self.key = (folder / name for name in ("ca.crt", "tls.crt", "tls.key"))
        ca_key, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)

        def issue(path, subject, public_key, *extensions):
            issuer, subject = (x509.Name.from_rfc4514_string(f"CN={name}") for name in ("lab", subject))
            builder = x509.CertificateBuilder(
                issuer, subject, public_key, x509.random_serial_number(), now - day, now + day
            )
            signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key())
            for extension in (*extensions, signer, x509.SubjectKeyIdentifier.from_public_key(public_key)):
                builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
            path.write_bytes(builder.sign(ca_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))

        signs_certificates = x509.KeyUsage(*(bit == "1" for bit in "100001100"))
        issue(self.ca, "lab", ca_key.public_key(), x509.BasicConstraints(True, None), signs_certificates)
        hosts = [x509.IPAddress(ipaddress.ip_address("127.0.0.1")), *map(x509.DNSName, names)]
        issue(self.cert, "server", key.public_key(), x509.SubjectAlternativeName(hosts))
        form = serialization.PrivateFormat.TraditionalOpenSSL
        self.key.write_bytes(key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption()))


class Server(http.server.ThreadingHTTPServer):
    """Calls `answer(request)`, which returns (status, headers, body), or None to hang up.

    A body that is not bytes is an iterator of them, and is streamed.
    """

    daemon_threads = True
    block_on_close = False
    request_queue_size = 256

    def __init__(self, answer, authority=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer
        self.url = f"{'https' if authority else 'http'}://127.0.0.1:{self.server_port}"
        if authority:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(authority.cert, authority.key)
            self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        background(lambda: self.serve_forever(poll_interval=0.05))

    def handle_error(self, request, client_address):
        """A client may leave at any moment. Failures of `answer` are recorded where they happen."""

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        try:
            answer = self.server.answer(self)
        except Exception:
            FAILURES.append(traceback.format_exc(limit=-6))
            answer = None
        if answer is None:
            self.close_connection = True
            return
        status, headers, body = answer
        self.send_response_only(status)
        # AWS and the API server date every answer, errors too. moto dates none.
        if "date" not in map(str.lower, headers):
            self.send_header("Date", http_date())
        for name, value in headers.items():
            if name.lower() not in ("content-length", "transfer-encoding", "connection", "content-encoding"):
                self.send_header(name, value)
        if isinstance(body, bytes):
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body)
        else:
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            for chunk in body:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = do_CONNECT = respond

    def log_message(self, *_):
        pass


class Intercepts:
    """Lets a scenario answer some requests in the server's place."""

    def __init__(self):
        self.rules = []
        self.lock = threading.Lock()

    def add(self, matches, handler, times=None):
        """`handler(request, forward)` returns the answer. The latest rule that matches wins."""
        rule = _Rule(matches, handler, times)
        self.rules.insert(0, rule)
        return rule

    def answer(self, request, forward):
        with self.lock:
            rule = next((it for it in self.rules if it.hits != it.times and it.matches(request)), None)
            if rule:
                rule.hits += 1
        return rule.handler(request, forward) if rule else forward()


class _Rule:
    def __init__(self, matches, handler, times):
        self.matches, self.handler, self.times, self.hits = matches, handler, times, 0

    def lift(self):
        self.times = self.hits
