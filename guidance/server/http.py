"""The display, commands, health and metrics, behind checks that keep other sites and strangers out."""

import hmac
import logging
import math
import ssl
from collections.abc import Sequence
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST

from guidance.display.case import Details
from guidance.display.feed import Feed
from guidance.errors import Refusal
from guidance.formats.reading import read_text
from guidance.formats.roadmaps import roadmaps_file
from guidance.messages import Frame
from guidance.server import limits
from guidance.server.config import HttpAccess
from guidance.server.endpoint import Endpoint, Host
from guidance.server.metrics import Metrics
from guidance.server.readings import ADVICE
from guidance.wire.commands import MAX_PATIENT_BYTES, parse_command
from guidance.wire.records import Encoded
from guidance.wire.urls import Url, is_loopback

MIN_TOKEN_CHARACTERS = 16
MAX_COMMAND_BYTES = 2**16
MAX_SOCKETS = 4 * limits.MAX_CONNECTIONS


class HttpPort(Endpoint):
    def __init__(self, url: Url, host: Host, access: HttpAccess) -> None:
        super().__init__(url, host)
        self.feed = Feed()
        self._measures = Metrics(host.status)
        self._hosts = {name.lower() for name in access.hosts}
        self._token = read_text(access.token_file).strip() if access.token_file else None
        if self._token is not None and len(self._token) < MIN_TOKEN_CHARACTERS:
            raise Refusal(f"{access.token_file}: a token needs at least {MIN_TOKEN_CHARACTERS} characters")
        self._tls = _tls(access) if url.scheme == "https" else None

        app = web.Application(middlewares=[self._guard], client_max_size=MAX_PATIENT_BYTES)
        app.router.add_get("/healthz", self._health)
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/status", self._status)
        app.router.add_get("/roadmaps", self._roadmaps)
        app.router.add_post("/command", self._command)
        app.router.add_post("/patient", self._patient)
        app.on_response_prepare.append(_keep_to_this_site)
        self.feed.mount(app)
        # Addresses hold tokens and labels, and aiohttp quotes them in its access log and its parser's errors.
        logger = logging.getLogger(__name__)
        logger.addFilter(_without_request)
        self._runner = web.AppRunner(app, access_log=None, logger=logger, shutdown_timeout=0.5, keepalive_timeout=30)

    @property
    def clients(self) -> int:
        return self.feed.clients

    async def open(self) -> None:
        await self._runner.setup()
        await web.TCPSite(self._runner, self.url.host, self.url.port, ssl_context=self._tls).start()
        self.url = self.url.at(self._runner.addresses[0][1])

    async def close(self) -> None:
        await self._runner.cleanup()

    def publish(self, news: Encoded, views: Sequence[Frame], latency_s: float) -> None:
        self.feed.publish(news.record, views, latency_s)
        if news.type == "overlay":
            self._measures.latency_s.observe(latency_s)
        if news.type == "status" and self._runner.server:
            for surplus in self._runner.server.connections[MAX_SOCKETS:]:
                surplus.force_close()

    def show_unsolved(self, views: Sequence[Frame], cause: str, live: bool, latency_s: float) -> None:
        self.feed.show_unsolved(views, cause, live, latency_s)

    def describe(self, details: Details) -> None:
        self.feed.describe(details)

    @property
    def _cookie(self) -> str:
        return f"guidance-{self.url.port}"  # rooms on one machine share the browser's cookies

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path == "/healthz":  # probes carry no token, and learn only whether the room works
            return await handler(request)
        if not self._is_our_name(request):
            return self._turn_away(request, 403, "its Host is not a name of this room; see [http] hosts")
        if _is_from_another_site(request):
            return self._turn_away(request, 403, "it comes from another site")
        if self._token and request.path == "/" and self._is_token(request.query.get("token", "")):
            response = web.Response(
                status=303, headers={"Location": str(request.rel_url.without_query_params("token"))}
            )
            response.set_cookie(self._cookie, self._token, httponly=True, samesite="Lax", secure=request.secure)
            return response
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if self._token and not (self._is_token(bearer) or self._is_token(request.cookies.get(self._cookie, ""))):
            return self._turn_away(request, 401, "it has no valid token; open /?token=TOKEN or send it as a bearer")
        if request.path == "/feed" and self.clients >= limits.MAX_CONNECTIONS:
            return self._turn_away(request, 503, f"there are already {limits.MAX_CONNECTIONS} displays")
        return await handler(request)

    def _is_our_name(self, request: web.Request) -> bool:
        """A site can point its own name at this machine, and is then of the same origin to the browser."""
        try:
            name = (request.url.host or "").lower()
        except ValueError:
            return False
        return is_loopback(name) or name in self._hosts or (self._token is not None and not self._hosts)

    def _is_token(self, offered: str) -> bool:
        return hmac.compare_digest(offered.encode(errors="replace"), (self._token or "").encode())

    def _turn_away(self, request: web.Request, status: int, cause: str) -> web.Response:
        self._host.refuse(f"HTTP request: {cause}", request.remote or "")
        response = _failure(status, cause)
        response.force_close()
        return response

    async def _health(self, request: web.Request) -> web.Response:
        ailment = self._host.ailment()
        return _failure(503, ailment) if ailment else web.json_response({"ok": True})

    async def _metrics(self, request: web.Request) -> web.Response:
        return web.Response(body=self._measures.text(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _status(self, request: web.Request) -> web.Response:
        return web.json_response(self._host.status())

    async def _roadmaps(self, request: web.Request) -> web.Response:
        try:
            body = roadmaps_file(await self._host.learnt())
        except Refusal as refusal:
            return _failure(409, str(refusal))
        return web.Response(body=body, headers={"Content-Disposition": 'attachment; filename="study.roadmaps"'})

    async def _command(self, request: web.Request) -> web.Response:
        if (request.content_length or 0) > MAX_COMMAND_BYTES:
            return self._turn_away(request, 413, f"a command has at most {MAX_COMMAND_BYTES} bytes")
        cause = await self._obey(await request.read())
        return _failure(400, cause) if cause else web.json_response({"ok": True})

    async def _patient(self, request: web.Request) -> web.Response:
        """Only the sender hears of a refusal, so only here is the file called by its name."""
        name = request.query.get("name", "the file")
        if (size := request.content_length or 0) > MAX_PATIENT_BYTES:
            limit = f"centrelines may have at most {MAX_PATIENT_BYTES >> 20} MB"
            return _failure(413, f"{name}: it has {math.ceil(size / 2**20)} MB, and {limit}")
        cause = await self._obey({**request.query, "command": "load_patient", "content": await request.read()})
        if not cause:
            return web.json_response({"ok": True})
        if (advice := ADVICE.search(cause)) and advice["option"] not in request.query:
            return _failure(400, f"{name}: {cause[: advice.start()]}", needs=advice["option"])
        return _failure(400, f"{name}: {ADVICE.sub('', cause)}")

    async def _obey(self, values: Any) -> str | None:
        try:
            return await self._host.command(parse_command(values))
        except Refusal as refusal:
            return str(refusal)


def _is_from_another_site(request: web.Request) -> bool:
    headers = request.headers
    if "Origin" in headers:  # the scheme may differ behind a proxy that ends TLS
        return headers["Origin"].partition("://")[2].lower() != request.host.lower()
    follows_a_link = request.method == "GET" and headers.get("Sec-Fetch-Dest") == "document"
    return headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin") and not follows_a_link


async def _keep_to_this_site(request: web.Request, response: web.StreamResponse) -> None:
    response.headers["Cross-Origin-Resource-Policy"] = "same-origin"
    response.headers["Referrer-Policy"] = "same-origin"


def _without_request(record: logging.LogRecord) -> bool:
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


def _failure(status: int, cause: str, **more: str) -> web.Response:
    return web.json_response({"ok": False, "error": cause, **more}, status=status)


def _tls(access: HttpAccess) -> ssl.SSLContext:
    assert access.certificate
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(access.certificate, access.key)
    except OSError as error:
        raise Refusal(f"{access.certificate} with {access.key}: {error.strerror}") from None
    return context
