"""Stands between rawflow and a store, to see its requests and to answer some of them badly."""

import socket
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from enum import Enum
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread
from typing import Any, Self
from urllib.parse import unquote


@dataclass
class Request:
    method: str
    target: str
    range: str | None

    @property
    def is_part(self) -> bool:
        return "partNumber=" in self.target or "blockid=" in self.target

    def writes(self, name: str) -> bool:
        return self.method == "PUT" and self.target.partition("?")[0].endswith(name)


class Fault(Enum):
    REFUSE = "403, with a body that quotes the request, as S3's does"
    BUSY = "503"
    HANG_UP = "the connection is closed"
    STALL = "no answer ever comes"


class Proxy(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.port = port
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests: list[Request] = []
        self.strays: list[str] = []
        self.has_stalled, self.is_closing = Event(), Event()
        self.mend()

    def mend(self) -> None:
        self.fault: Callable[[Request], Fault | None] = lambda _: None

    def fence(self) -> dict[str, str]:
        """Variables that bring a request for any other host here, where it is refused and fails the test."""
        proxies = dict.fromkeys(["http_proxy", "https_proxy", "all_proxy"], self.url) | {"no_proxy": "127.0.0.1"}
        metadata = dict.fromkeys(["AWS_METADATA_ENDPOINT", "AZURE_MSI_ENDPOINT"], f"{self.url}/computeMetadata")
        metadata |= dict.fromkeys(["GCE_METADATA_HOST", "GCE_METADATA_IP"], self.url.removeprefix("http://"))
        return proxies | {name.upper(): value for name, value in proxies.items()} | metadata

    def __enter__(self) -> Self:
        Thread(target=self.serve_forever, args=[0.01]).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.is_closing.set()
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Proxy

    def log_message(self, *_: Any) -> None:
        pass

    def handle(self) -> None:
        # A client that is killed, or gives up, leaves at any point.
        with suppress(ConnectionError):
            super().handle()

    def answer(self, status: int, body: bytes, headers: list[tuple[str, str]]) -> None:
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("connection", "content-length", "transfer-encoding") or self.command == "HEAD":
                self.send_header(name, value)
        if self.command != "HEAD":
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def relay(self) -> None:
        body = self.rfile.read(length := int(self.headers.get("Content-Length", 0)))
        if not self.path.startswith("/") or self.path.startswith("/computeMetadata"):
            self.server.strays.append(self.path)
            return self.answer(403, b"", [])
        request = Request(self.command, unquote(self.path), self.headers.get("Range"))
        self.server.requests.append(request)
        match self.server.fault(request) if len(body) == length else Fault.HANG_UP:
            case Fault.REFUSE:
                quoted = f"<CanonicalRequest>{self.path}\n{self.headers}</CanonicalRequest>"
                self.answer(403, f'<?xml version="1.0"?><Error><Code>AccessDenied</Code>{quoted}</Error>'.encode(), [])
            case Fault.BUSY:
                self.answer(503, b"", [])
            case Fault.HANG_UP:
                self.close_connection = True
                with suppress(OSError):
                    self.connection.shutdown(socket.SHUT_RDWR)
            case Fault.STALL:
                self.close_connection = True
                self.server.has_stalled.set()
                self.server.is_closing.wait()
            case None:
                with closing(HTTPConnection("127.0.0.1", self.server.port)) as store:
                    store.request(self.command, self.path, body or None, dict(self.headers))
                    response = store.getresponse()
                    self.answer(response.status, response.read(), response.getheaders())

    do_CONNECT = do_DELETE = do_GET = do_HEAD = do_POST = do_PUT = relay
