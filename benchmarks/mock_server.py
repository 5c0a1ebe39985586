"""A stand-in on loopback for a server with OpenAI's chat API. The tests use it too."""

import json
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self


class MockServer(ThreadingHTTPServer):
    """`model` gives for a message the probabilities of the first tokens, or else a whole reply as a string.

    With the former, the reply is the likeliest token, or what `goes_on` makes of that token and the message.
    `fault` gets each request's number and handler, and returns true if it has dealt with the request.
    """

    request_queue_size = 64

    def __init__(self, model: Callable[[str], dict[str, float] | str], delay: float = 0) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.model, self.delay, self.url = model, delay, f"http://127.0.0.1:{self.server_port}/v1"
        self.fault: Callable[[int, Handler], Any] = lambda number, handler: False
        self.goes_on: Callable[[str, str], str] = lambda token, message: token
        self.requests: list[dict[str, Any]] = []
        self.keys: set[str] = set()
        self.headers: set[tuple[str, str]] = set()
        self.lock, self.at_once, self.most_at_once = threading.Lock(), 0, 0

    @property
    def messages(self) -> list[str]:
        return [request["messages"][-1]["content"] for request in self.requests]

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    server: MockServer
    protocol_version = "HTTP/1.1"  # which keeps a connection open, as real servers do
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        server, request = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.requests.append(request)
            server.keys.add(self.headers["Authorization"])
            server.headers.update(self.headers.items())
            number, server.at_once = len(server.requests), server.at_once + 1
            server.most_at_once = max(server.most_at_once, server.at_once)
        time.sleep(server.delay)
        with server.lock:
            server.at_once -= 1
        if server.fault(number, self):
            self.close_connection = True
        else:
            message = request["messages"][-1]["content"]
            body = {
                "choices": [self._choice(request, message)],
                "usage": {"prompt_tokens": len(message.split())},
            }
            self._send(200, json.dumps(body))

    def _choice(self, request: dict[str, Any], message: str) -> dict[str, Any]:
        """Return the model's reply, with any log-probabilities that were asked for."""
        given = self.server.model(message)
        if isinstance(given, str):
            return {"message": {"role": "assistant", "content": given}, "finish_reason": "stop"}
        likeliest = sorted(given.items(), key=lambda token: -token[1])
        first = likeliest[0][0]
        content = first if request.get("max_tokens") == 1 else self.server.goes_on(first, message)
        choice: dict[str, Any] = {"message": {"role": "assistant", "content": content}}
        if request.get("logprobs"):
            listed = [
                {"token": token, "logprob": math.log(probability) if probability else -9999}
                for token, probability in likeliest[: request["top_logprobs"]]
            ]
            choice["logprobs"] = {"content": [{**listed[0], "top_logprobs": listed}]}
        return choice

    def reply(self, status: int, body: str, headers: dict[str, str] | None = None) -> None:
        """Send a fault's reply, and tell the client that its connection ends."""
        self._send(status, body, {"Connection": "close", **(headers or {})})

    def handle(self) -> None:
        with suppress(ConnectionError):  # the client was killed between two requests
            super().handle()

    def _send(self, status: int, body: str, headers: dict[str, str] | None = None) -> None:
        usual = {"Content-Type": "application/json", "Content-Length": str(len(body.encode()))}
        with suppress(ConnectionError):  # the client has given up, or was killed
            self.send_response(status)
            for key, value in (usual | (headers or {})).items():
                self.send_header(key, value)
            self.end_headers()
            self.wfile.write(body.encode())

    def log_message(self, *arguments: Any) -> None:
        pass
