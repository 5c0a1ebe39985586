"""A text that is given as passages, in the shapes that retrievers and public datasets write."""

from typing import Any, NamedTuple

from tokentilt.readers.cells import UnreadableRowError, cell_text, normal

# The keys under which a passage has its words, as `cells.normal` spells them. The first that is there counts.
_BODY_KEYS = ("text", "passagetext", "paragraphtext", "pagecontent", "content", "contents", "passage",
              "paragraph", "sentences", "context", "contexts", "body", "chunk", "snippet")  # fmt: skip


class Passage(NamedTuple):
    title: str
    sentences: list[str]  # a single string, unless the dataset has cut it

    @property
    def string(self) -> str:
        """What the model gets: the title on a line of its own, and the sentences with spaces between them."""
        body = ""
        for sentence in self.sentences:
            needs_a_space = body and sentence and not body[-1].isspace() and not sentence[0].isspace()
            body += " " + sentence if needs_a_space else sentence
        return "\n".join(part for part in (self.title, body) if part)


def read_passages(value: list[Any] | dict[Any, Any]) -> list[Passage]:
    """Return the passages in a list, or in a dict of parallel lists such as {"title": [], "text": []}.

    Blank passages are kept, so that the indices still match the dataset's.
    """
    items = _from_parallel_lists(value) if isinstance(value, dict) else value
    return [_passage(item, number) for number, item in enumerate(items, 1)]


def _title_and_body(item: dict[Any, Any]) -> tuple[Any, Any]:
    """Return the title, or None, and the body of a passage that is given as a dict.

    The body is under a usual key such as `text` or `content`, and other keys are ignored. A dict with no such
    key raises an error, and so does a chat message.
    """
    by_key = {normal(key): value for key, value in item.items()}
    key = next((key for key in _BODY_KEYS if key in by_key), None)
    if key is None or "role" in by_key:  # dropping a chat message's role would change its meaning
        raise UnreadableRowError(
            f"the text is or has an object with the keys {', '.join(map(str, item)):.60}. Give a string, or "
            'a list of passages, each a string or as in {"title": ..., "text": ...}.'
        )
    return by_key.get("title"), by_key[key]


def _from_parallel_lists(value: dict[Any, Any]) -> list[Any]:
    """Return one item for each passage in a dict such as {"title": [...], "sentences": [...]}.

    HotpotQA and MS MARCO have this layout on the Hugging Face Hub. A dict that is a single passage gives a
    list of just that dict.
    """
    titles, bodies = _title_and_body(value)
    if isinstance(bodies, list) and titles is None:
        return bodies
    if not isinstance(bodies, list) or not isinstance(titles, list):
        return [value]
    if len(titles) != len(bodies):
        raise UnreadableRowError(f"there are {len(titles)} titles for {len(bodies)} passages. Give one each.")
    return [{"title": title, "text": body} for title, body in zip(titles, bodies, strict=True)]


def _passage(item: Any, number: int) -> Passage:
    """Return a string, a dict, a list of sentences, or HotpotQA's [title, sentences] as a passage.

    `number` is the passage's number in the error message for any other item.
    """
    title = None
    body = getattr(item, "page_content", item)  # LangChain's documents
    if isinstance(item, dict):
        title, body = _title_and_body(item)
    elif isinstance(item, list) and len(item) == 2 and isinstance(item[1], list):
        title, body = item
    sentences = body if isinstance(body, list) else [body]
    if not all(isinstance(sentence, str | None) for sentence in sentences) or isinstance(title, list | dict):
        raise UnreadableRowError(f"passage {number} is {item!r:.60}. Give each as a string.")
    return Passage(cell_text(title).strip(), [sentence or "" for sentence in sentences])
