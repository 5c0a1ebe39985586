"""Eight requests at a time against one, on a mock server with a delay: python benchmarks/served.py"""

from typing import Any

import common
from mock_server import MockServer

import tokentilt

DELAY, GOAL, TEXTS = 0.1, 5, common.words(8, 24)


def first_tokens(message: str) -> dict[str, float]:
    yes = (1 + len(message) % 8) / 10
    return {"No": 1 - yes, "Yes": yes}


def explain(server: MockServer, concurrency: int, texts: list[str] = TEXTS) -> None:
    asked: dict[str, Any] = {"base_url": server.url, "prompt": "{text} Is it good?", "classes": ["No", "Yes"]}
    tokentilt.explain("openai:mock", texts, ["occlusion"], concurrency=concurrency, **asked)


if __name__ == "__main__":
    with MockServer(first_tokens, DELAY) as server:
        explain(server, 1, ["for the imports"])
        one, eight = (common.seconds(explain, server, concurrency) for concurrency in (1, 8))
    print(
        f"One at a time: {one:.1f} s. Eight: {eight:.1f} s, or {one / eight:.1f} times as fast. "
        f"Target {GOAL}: {'met' if one / eight >= GOAL else 'MISSED'}."
    )
