"""The HTTP side, on servers that these tests start on loopback."""

import gc
import json
import os
import pkgutil
import re
import signal
import socket
import subprocess
import threading
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from unittest.mock import Mock

import numpy as np
import pytest
import requests

import gnnrun
from gnnrun.errors import ConfigError, DataError
from gnnrun.serve import web
from gnnrun.serve.access import TOKEN_VARIABLE, AccessPolicy
from gnnrun.serve.request import Request
from tests.preprocessing.tables.support import QUICK
from tests.serve.support import generate_tables, train_perturbed
from tests.support import COMMAND, ROOT, wait_until

SECRET = "a-secret-for-these-tests"


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@contextmanager
def run_test_server(handler, policy=None, models=(Request, web.ErrorResponse)):
    app = web.create_app(handler, policy or AccessPolicy.from_host("127.0.0.1"), *models)
    server = web.create_server(app)
    with web.bind_socket("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            wait_until(lambda: server.started)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def echo_length(body):
    if body == b"bad":
        raise DataError("nodes, row 1: no good.")
    if body == b"private":
        raise KeyError(body)
    return {"predictions": [{"bytes": len(body), "score": float("nan")}]}


def test_routes_errors_and_log(caplog):
    with run_test_server(echo_length) as address:

        def post_body(data, **headers):
            return requests.post(f"{address}/predict", data, headers=headers)

        assert requests.get(f"{address}/health").json() == {"status": "ok"}
        schema = requests.get(f"{address}/openapi.json").json()["paths"]["/predict"]["post"]
        assert "ids" in schema["requestBody"]["content"]["application/json"]["schema"]["properties"]
        assert "security" not in schema
        for path, status in (("nowhere", 404), ("predict", 405)):
            response = requests.get(f"{address}/{path}")
            assert response.status_code == status
            assert "POST /predict" in response.json()["error"]
        assert post_body(b"x" * web.MAX_BODY_BYTES).json() == {
            "predictions": [{"bytes": web.MAX_BODY_BYTES, "score": None}]
        }
        rejected = post_body(b"bad")
        assert (rejected.status_code, rejected.json()) == (422, {"error": "nodes, row 1: no good."})
        assert post_body(b"x" * (web.MAX_BODY_BYTES + 1)).status_code == 413
        assert (
            post_body(iter([b"x" * web.MAX_BODY_BYTES, b"x"])).status_code == 413
        )  # with no length
        assert post_body(b"{}", Host="other.example").status_code == 400
        assert post_body(b"{}", Host="localhost:80").status_code == 200
        assert post_body(b"private").status_code == 500
    assert "KeyError" in caplog.text
    assert "private" not in caplog.text


def test_non_loopback_host_requires_token(monkeypatch, cli):
    code, _, error = cli("serve", "run=none", "host=0.0.0.0")
    assert code == 1
    assert TOKEN_VARIABLE in error
    monkeypatch.setenv(TOKEN_VARIABLE, "short")
    with pytest.raises(ConfigError, match="at least 16"):
        AccessPolicy.from_host("0.0.0.0")
    monkeypatch.setenv(TOKEN_VARIABLE, SECRET)
    policy = AccessPolicy.from_host("0.0.0.0", ["Models.example"])
    headers = ["models.example:8000", "192.0.2.7", "[::1]:80", "other.example", "", "[", "a:b"]
    assert list(map(policy.allows_host, headers)) == [True] * 3 + [False] * 4
    assert not AccessPolicy.from_host("127.0.0.1").allows_host("192.0.2.7")
    with run_test_server(echo_length, policy) as address:
        for authorization, status in (("", 401), ("Bearer é", 401), (f"Bearer {SECRET}", 200)):
            response = requests.post(f"{address}/predict", headers={"Authorization": authorization})
            assert response.status_code == status
        assert requests.get(f"{address}/openapi.json").status_code == 401
        headers = {"Authorization": f"Bearer {SECRET}"}
        document = requests.get(f"{address}/openapi.json", headers=headers).json()
        assert document["components"]["securitySchemes"]["token"]["scheme"] == "bearer"
        assert document["paths"]["/predict"]["post"]["security"] == [{"token": []}]
        assert requests.get(f"{address}/health").status_code == 200


def test_full_queue_rejects_immediately(monkeypatch):
    monkeypatch.setattr(web, "MAX_PENDING_REQUESTS", 2)
    released = threading.Event()

    def wait_for_release(body):
        released.wait(60)
        return {"predictions": []}

    with run_test_server(wait_for_release) as address, ThreadPoolExecutor(5) as pool:
        futures = [pool.submit(requests.post, f"{address}/predict") for _ in range(5)]
        wait_until(lambda: sum(request.done() for request in futures) == 3)
        assert requests.get(f"{address}/health").status_code == 200
        released.set()
        assert sorted(request.result().status_code for request in futures) == [200] * 2 + [503] * 3
        assert requests.post(f"{address}/predict").status_code == 200


def test_missing_body_times_out(monkeypatch):
    monkeypatch.setattr(web, "BODY_TIMEOUT_SECONDS", 0.05)
    with run_test_server(echo_length) as address:
        response = requests.post(f"{address}/predict", auth=_set_content_length)
    assert response.status_code == 408


def test_incomplete_headers_time_out(monkeypatch):
    monkeypatch.setattr(web, "HEADER_TIMEOUT_SECONDS", 1)
    monkeypatch.setattr(web, "MAX_CONNECTIONS", 5)
    with run_test_server(echo_length) as address, ExitStack() as stack:
        clients = [stack.enter_context(connect_to(address)) for _ in range(5)]
        clients[0].sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert clients[0].recv(1024).startswith(b"HTTP/1.1 ")
        for client in clients[1:]:
            client.sendall(b"GET /health HTTP/1.1\r\nHost: loc")
        for client in clients:
            while client.recv(1024):  # until the server closes the connection
                pass
        assert requests.get(f"{address}/health").status_code == 200


def test_header_timeout_does_not_interrupt_slow_request(monkeypatch):
    monkeypatch.setattr(web, "HEADER_TIMEOUT_SECONDS", 0.5)
    with run_test_server(lambda body: time.sleep(1) or {}) as address:
        assert requests.post(f"{address}/predict").status_code == 200


@pytest.mark.parametrize("method", [b"GET", b"HEAD"])
def test_http_1_0_health_check_needs_no_host_header(method):
    with run_test_server(echo_length) as address, connect_to(address) as client:
        client.sendall(method + b" /health HTTP/1.0\r\n\r\n")
        assert client.recv(1024).startswith(b"HTTP/1.1 200")


def test_token_is_read_without_its_final_newline(monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, f"{SECRET}\r\n")
    assert AccessPolicy.from_host("127.0.0.1").is_authorized(f"Bearer {SECRET}")
    for token in ("\n", f"{SECRET}\n{SECRET}"):
        monkeypatch.setenv(TOKEN_VARIABLE, token)
        with pytest.raises(ConfigError, match="one line of at least 16"):
            AccessPolicy.from_host("127.0.0.1")


def test_port_is_reserved_before_the_run_is_loaded():
    with web.bind_socket("127.0.0.1", 0) as first, pytest.raises(ConfigError, match="Can't listen"):
        web.bind_socket(*first.getsockname())


def test_openapi_references_resolve():
    nodes, edges = generate_tables(np.random.default_rng(0), range(40), 200, "types amounts", 40)
    service = train_perturbed(nodes, edges, "task=link model=rgcn", None).service(nodes, edges)
    models = service.request_model, service.response_model
    with run_test_server(service.answer, models=models) as address:
        response = requests.get(f"{address}/openapi.json")
    references = set(re.findall(r'"\$ref":"(.*?)"', response.text))
    schemas = response.json()["components"]["schemas"]
    assert references == {f"#/components/schemas/{name}" for name in schemas}
    assert {"id", "type", "mass", "colour", "kind"} in [
        set(s.get("required", ())) for s in schemas.values()
    ]


def connect_to(address):
    return socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2])), timeout=30)


def _set_content_length(request):
    request.headers["Content-Length"] = "10"
    return request


def test_sigterm_completes_open_request():
    tables = {name: ROOT / f"examples/{name}.csv" for name in ("nodes", "edges")}
    trained = gnnrun.train(QUICK | {"dataset.label": "team"}, **tables)
    command = [*COMMAND, "serve", f"run={trained.folder}", "port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        try:
            line = next(line for line in process.stdout if line.startswith(b"Serving on"))
            assert line.startswith(b"Serving on http://127.0.0.1:")
            address = "127.0.0.1", int(line.rpartition(b":")[2])
            with pytest.raises(ConfigError, match="Can't listen"):
                web.bind_socket(*address)
            body = b'{"ids": ["E0002"]}'
            with socket.create_connection(address) as client, client.makefile("rb") as reply:
                client.sendall(
                    b"POST /predict HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n"
                    b"Content-Length: %d\r\n\r\n" % len(body)
                )
                assert b"100 Continue" in reply.readline()
                os.kill(process.pid, signal.SIGTERM)
                wait_until(lambda: _is_free(address), process)
                client.sendall(body)
                answer = json.loads(reply.read().rpartition(b"\r\n\r\n")[2])
            assert process.wait(60) == 0
        finally:
            process.kill()
        assert process.stdout.read() == b""
    assert answer == {"predictions": trained.predict_arrow().slice(1, 1).to_pylist()}


def test_console_script_runs_main(monkeypatch, capsys):
    scripts = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
    monkeypatch.setattr("sys.argv", ["gnnrun", "--help"])
    monkeypatch.setattr("gnnrun.__main__.gc", Mock(get_threshold=gc.get_threshold))
    with pytest.raises(SystemExit, match="0"):
        pkgutil.resolve_name(scripts["gnnrun"])()
    assert re.search(r"^ +serve +\w", capsys.readouterr().out, re.MULTILINE)


def test_help_exits_quietly_on_closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    buffered = {key: value for key, value in os.environ.items() if key != "PYTHONUNBUFFERED"}
    completed = subprocess.run(
        [*COMMAND, "serve", "--help"], stdout=writer, stderr=subprocess.PIPE, env=buffered
    )
    os.close(writer)
    assert (completed.returncode, completed.stderr) == (141, b"")


def _is_free(address):
    try:
        web.bind_socket(*address).close()
    except ConfigError:
        return False
    return True
