"""Who may ask, what a bad request gets, and that slow work is in nobody's way."""

import functools
import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from convac.explore import server, workers
from convac.explore.questions import Slow
from tests.explore.conftest import Client
from tests.explore.endless import spin

PAGE = Path(server.__file__).with_name("page")


def view(**questions):
    return SimpleNamespace(name="test", description={}, questions=questions)


def echo(request):
    yield request


def eventually(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("it never happened")


@pytest.fixture(scope="module")
def client(serve):
    return serve(view(echo=echo))


def test_the_page_comes_with_a_strict_policy(client):
    response = client.send("")
    assert (response.status, response.read()) == (200, (PAGE / "index.html").read_bytes())
    policy = response.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert not re.search(r"unsafe|\*|http", policy)
    assert client.send("main.js").headers["Content-Type"].startswith("text/javascript")
    assert client.send(client.url.path.rstrip("/")).headers["Location"] == client.address


def test_only_the_token_and_the_own_host_are_let_in(client, serve):
    token, port = client.url.path.strip("/"), client.url.port
    assert len(token) >= 32
    other = serve(view()).url.path
    for path in ["/", "/main.js", "/views", f"/{token[:-1]}/", f"/{token}x/", other, "/%C3%A9/"]:
        response = client.send(path)
        assert (response.status, token.encode() in response.read()) == (403, False), path
    assert client.send("/ask/echo", "{}").status == 403
    for host in ["example.test", f"example.test:{port}", "127.0.0.1", f"127.0.0.1:{port + 1}"]:
        assert client.send("", headers={"Host": host}).status == 403, host
    for origin, status in ("http://example.test", 403), (f"http://127.0.0.1:{port}", 200):
        assert client.send("ask/echo", "{}", {"Origin": origin}).status == status


def test_it_listens_on_loopback_alone_and_says_if_its_port_is_taken(client):
    unused = server.Server([])
    assert unused._socket.getsockname()[0] == "127.0.0.1"
    unused._socket.close()
    with pytest.raises(OSError, match=f"port {client.url.port}: .* Try another"):
        server.Server([], client.url.port)


@pytest.mark.parametrize("path", ["../server.py", "%2e%2e/server.py", "common/..%2f..%2fguard.py"])
def test_no_file_beside_the_page_is_served(client, path):
    assert client.send(path).status == 404


def test_a_bad_request_is_refused(client):
    assert client.send("ask/other", "{}").status == 404
    for body in "{", "[]", "[" * 10**5, b"\xff":
        assert client.send("ask/echo", body).status == 400
    too_long = {"Content-Length": str(server.MAX_REQUEST_BYTES + 1)}
    assert client.send("ask/echo", "", too_long).status == 413
    assert client.parts("echo", still="there") == [{"still": "there"}]


def test_an_error_or_a_final_part_ends_an_answer(serve):
    def question(request):
        yield {"final": request["final"]}
        raise {"mistake": ValueError, "fault": KeyError}[request["kind"]]("cause")

    ask = functools.partial(serve(view(question=question)).parts, "question")
    assert ask(final=True, kind="fault") == [{"final": True}]
    assert ask(final=False, kind="mistake") == [{"final": False}, {"error": "cause"}]
    assert ask(final=False, kind="fault")[1]["error"].endswith("KeyError('cause')")


def test_slow_parts_block_no_quick_one_and_do_not_pile_up_once_abandoned(serve):
    started, released = [], threading.Event()

    def slow(request):
        def work():
            started.append(request["number"])
            return {"slow": released.wait()}

        yield {"quick": True}
        yield Slow(work)
        yield Slow(work)

    client = serve(view(slow=slow, echo=echo))
    for number in range(5):
        with client.send("ask/slow", json.dumps({"number": number})) as response:
            assert json.loads(response.readline()) == {"quick": True}
            eventually(lambda sent=number + 1: len(started) == min(sent, 2))
    client.ask("echo", after="the server has seen those connections close")
    released.set()
    assert client.ask("slow", number=5) == {"quick": True, "slow": True}
    assert started == [0, 1, 5, 5]


def is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


@pytest.mark.skipif(sys.platform == "win32", reason="signals differ")
def test_work_in_a_process_is_killed_when_abandoned_or_past_its_limit(serve, tmp_path, monkeypatch):
    def endless(_):
        yield Slow(functools.partial(spin, tmp_path / "pid"), in_process=True)

    client = serve(view(endless=endless, echo=echo))
    with client.send("ask/endless", "{}"):
        eventually((tmp_path / "pid").exists)
        assert client.ask("echo", next=1) == {"next": 1}
        pid = int((tmp_path / "pid").read_text())
        assert is_alive(pid)
    eventually(lambda: not is_alive(pid))
    monkeypatch.setattr(workers, "TIME_LIMIT", 0.01)
    assert "limit of 0.01 s" in client.ask("endless")["error"]


PROGRAM = """
import atexit, sys, webbrowser
from convac.cli.app import main
webbrowser.open = lambda address: print("opened", address, flush=True)
atexit.register(lambda: print("torch" in sys.modules))
main()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="signals differ")
def test_the_command_prints_its_address_needs_no_torch_and_ends_quietly():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", PROGRAM, "explore"], **pipes) as process:
        try:
            address = process.stdout.readline().strip()
            assert re.fullmatch(r"http://127\.0\.0\.1:\d+/[\w-]+/", address)
            assert process.stdout.readline().split() == ["opened", address]
            request = {"shape": [2], "mask": "10", "geometry": "square", "options": {}}
            assert Client(address).ask("rank", **request)["rank"]["upper"] == "2"
        finally:
            process.send_signal(signal.SIGINT)
        out, err = process.communicate()
    assert (process.returncode, out, len(err.splitlines())) == (0, "False\n", 1), err


def test_the_pages_sources_make_no_markup_from_text_and_name_nothing_remote():
    for path in PAGE.rglob("*.*"):
        text = path.read_text(encoding="utf-8").replace("http://www.w3.org/2000/svg", "")
        assert not re.search(r"(inner|outer|Adjacent)HTML|\beval\(|https?://", text), path
