"""Letting a mock server on loopback stand for any address. Nothing is sent to that address itself."""

import httpx2
import openai


def reroute(monkeypatch, server):
    class ToMock(httpx2.HTTPTransport):
        def handle_request(self, request):
            request.url = httpx2.URL(f"{server.url}/chat/completions")
            return super().handle_request(request)

    client = openai.DefaultHttpxClient
    monkeypatch.setattr(
        openai,
        "DefaultHttpxClient",
        lambda **options: client(**options | {"transport": ToMock(), "trust_env": False}),
    )
