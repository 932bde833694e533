"""Servers in threads of this process, and a plain client."""

import http.client
import json
import threading
from urllib.parse import urlsplit

import pytest

from convac.explore.server import Server


class Client:
    def __init__(self, address):
        self.address, self.url = address, urlsplit(address)

    def send(self, path, body=None, headers=None):
        """Return the open response. A path that starts with "/" leaves the token out."""
        connection = http.client.HTTPConnection(self.url.hostname, self.url.port, timeout=120)
        whole = path if path.startswith("/") else self.url.path + path
        headers = {"Connection": "close"} | (headers or {})
        connection.request("GET" if body is None else "POST", whole, body, headers)
        return connection.getresponse()

    def parts(self, question, **request):
        with self.send(f"ask/{question}", json.dumps(request)) as response:
            return [json.loads(line) for line in response]

    def ask(self, question, **request):
        """Return the whole answer: later parts over earlier ones."""
        parts = self.parts(question, **request)
        return {key: value for part in parts for key, value in part.items()}


@pytest.fixture(scope="module")
def serve():
    """`serve(*views)` gives a new server's client. They stop before other tests fake the clock."""
    running = []

    def start(*views):
        server = Server(views)
        running.append((server, thread := threading.Thread(target=server.run, daemon=True)))
        thread.start()
        return Client(server.address)

    yield start
    for server, _ in running:
        server.stop()
    for _, thread in running:
        thread.join()
