"""The HTTP layer: routes, limits, and the server's lifecycle."""

import asyncio
import logging
import signal
import socket
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response
from pydantic import BaseModel
from pydantic_core import to_json
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

import gnnrun
from gnnrun.errors import ConfigError, UserError
from gnnrun.serve.access import AccessPolicy

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 2**20
HEADER_TIMEOUT_SECONDS = 5
BODY_TIMEOUT_SECONDS = 10
MAX_PENDING_REQUESTS = 64  # including the one in progress
MAX_CONNECTIONS = 1_000

STATUS_DESCRIPTIONS = {
    400: "The Host header names another server, or the body is truncated.",
    401: "This server needs the header 'Authorization: Bearer' with its token.",
    408: f"The body did not arrive within {BODY_TIMEOUT_SECONDS} seconds.",
    413: f"The body exceeds the limit of {MAX_BODY_BYTES:,} bytes.",
    422: "The request is not valid. The error names the row and the column.",
    503: f"The server is busy: {MAX_PENDING_REQUESTS} requests are pending. Try again soon.",
}
STATUS_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}

RequestHandler = Callable[[bytes], dict[str, Any]]


class ErrorResponse(BaseModel):
    error: str


def _create_response(content: Any, status: int = 200) -> Response:
    body = to_json(content, inf_nan_mode="null")
    return Response(body, status, STATUS_HEADERS.get(status), "application/json")


def _create_error_response(status: int, message: str | None = None) -> Response:
    return _create_response(ErrorResponse(error=message or STATUS_DESCRIPTIONS[status]), status)


class _AccessMiddleware:
    """Checks the Host header and the token before routing. ``/health`` needs no token."""

    def __init__(self, app: ASGIApp, policy: AccessPolicy) -> None:
        self.app, self.policy = app, policy

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler, headers = self.app, Headers(scope=scope)
        is_authorized = self.policy.is_authorized(headers.get("authorization", ""))
        # HTTP/1.0 clients, such as load balancers, may omit Host. Browsers never do.
        if not self.policy.allows_host(headers.get("host", "localhost")):
            handler = _create_error_response(400, "The Host header is not in allowed_hosts.")
        elif not is_authorized and scope["path"] != "/health":
            handler = _create_error_response(401)
        await handler(scope, receive, send)


class _RequestQueue:
    """Runs requests in one worker thread, so ``/health`` and rejections never wait for them."""

    def __init__(self, handler: RequestHandler) -> None:
        self.handler, self.executor, self.pending_count = handler, ThreadPoolExecutor(1), 0

    async def submit_request(self, request: Request) -> Response:
        """Return the rows that the predict command would write. New rows are not stored."""
        try:
            body = await _read_body(request)
        except (TimeoutError, ClientDisconnect) as error:
            return _create_error_response(408 if isinstance(error, TimeoutError) else 400)
        if body is None or self.pending_count >= MAX_PENDING_REQUESTS:
            return _create_error_response(413 if body is None else 503)
        self.pending_count += 1
        try:
            return await asyncio.wrap_future(self.executor.submit(self._handle_request, body))
        finally:
            self.pending_count -= 1

    def _handle_request(self, body: bytes) -> Response:
        try:
            return _create_response(self.handler(body))
        except UserError as error:
            return _create_error_response(422, str(error))
        except Exception as error:
            # The message may quote the request, so only the stack trace is logged.
            name, stack = type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
            log.error("A request failed with %s:\n%s", name, stack)
            return _create_error_response(500, f"The server failed with {name}. See its log.")


async def _read_body(request: Request) -> bytes | None:
    """Return the body, or None as soon as it is known to exceed `MAX_BODY_BYTES`."""
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        return None
    body = bytearray()
    async with asyncio.timeout(BODY_TIMEOUT_SECONDS):
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                return None
    return bytes(body)


class _HeaderTimeoutProtocol(H11Protocol):
    """Closes a connection whose next request's headers are late. Uvicorn has no such timeout."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.header_timer = self.loop.call_later(HEADER_TIMEOUT_SECONDS, self._close_if_inactive)

    def on_response_complete(self) -> None:
        self.header_timer.cancel()
        self.header_timer = self.loop.call_later(HEADER_TIMEOUT_SECONDS, self._close_if_inactive)
        super().on_response_complete()

    def _close_if_inactive(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.transport.close()


def create_app(
    handler: RequestHandler,
    policy: AccessPolicy,
    request_model: type[BaseModel],
    response_model: type[BaseModel],
) -> FastAPI:
    """Create the application.

    Args:
        handler: Maps the body of ``POST /predict`` to the response. It validates the body itself,
            in the worker thread.
        policy: The accepted hosts and token.
        request_model: Describes the body in the OpenAPI document.
        response_model: Describes the response in the OpenAPI document.
    """
    # FastAPI's documentation pages would load scripts from the network.
    app = FastAPI(title="gnnrun", version=gnnrun.__version__, docs_url=None, redoc_url=None)
    app.add_middleware(_AccessMiddleware, policy=policy)

    @app.exception_handler(HTTPException)
    async def handle_routing_error(request: Request, error: HTTPException) -> Response:
        routes = "POST /predict, GET /health and GET /openapi.json"
        response = _create_error_response(error.status_code, f"{error.detail}. Use {routes}.")
        response.headers.update(error.headers or {})
        return response

    @app.get("/health")
    @app.head("/health", include_in_schema=False)
    async def get_health() -> dict[str, str]:
        """Respond once the run and the graph are loaded."""
        return {"status": "ok"}

    # References in an OpenAPI document are relative to its root, where `$defs` does not exist.
    request_schema = request_model.model_json_schema(ref_template="#/components/schemas/{model}")
    definitions = request_schema.pop("$defs", {})
    body = {"required": True, "content": {"application/json": {"schema": request_schema}}}
    app.post(
        "/predict",
        name="predict",
        response_model=response_model,
        responses={
            status: {"model": ErrorResponse, "description": description}
            for status, description in STATUS_DESCRIPTIONS.items()
        },
        openapi_extra={"requestBody": body},
    )(_RequestQueue(handler).submit_request)
    document = app.openapi()  # FastAPI caches this object
    document["components"]["schemas"] |= definitions
    if policy.token is not None:
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["paths"]["/predict"]["post"]["security"] = [{"token": []}]
    return app


def bind_socket(host: str, port: int) -> socket.socket:
    """Return a socket that listens on ``host`` and ``port``.

    It is created before the graph is read, so that an unavailable address is reported immediately.
    """
    try:
        family, socket_type, protocol, _, address = socket.getaddrinfo(
            host, port, type=socket.SOCK_STREAM
        )[0]
        listener = socket.socket(family, socket_type, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        listener.listen(MAX_CONNECTIONS)  # until then, SO_REUSEADDR lets a second server bind
    except OSError as error:
        raise ConfigError(f"Can't listen on host={host} port={port}: {error.strerror}.") from None
    return listener


def create_server(app: FastAPI) -> uvicorn.Server:
    """Create a Uvicorn server for ``app``, with this module's limits."""
    config = uvicorn.Config(
        app,
        http=_HeaderTimeoutProtocol,  # h11 also limits the size of the headers
        ws="none",
        lifespan="off",
        access_log=False,
        log_level="warning",
        server_header=False,
        proxy_headers=False,
        limit_concurrency=MAX_CONNECTIONS,
    )
    return uvicorn.Server(config)


def run_server(app: FastAPI, listener: socket.socket) -> None:
    """Serve ``app`` on ``listener`` until SIGTERM or SIGINT, then complete the open requests."""
    server = create_server(app)
    # Uvicorn raises the signal again after shutdown, which would give a nonzero exit status.
    signal.signal(signal.SIGTERM, server.handle_exit)
    host, port = listener.getsockname()[:2]
    address = f"[{host}]" if listener.family == socket.AF_INET6 else host
    log.info("Serving on http://%s:%d", address, port)
    server.run([listener])
