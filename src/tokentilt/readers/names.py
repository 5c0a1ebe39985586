"""What people usually call their columns, as `cells.normal` spells it; and their files."""

import re

TEXT_NAMES = ("text", "texts", "review", "reviews", "reviewtext", "sentence", "sentences", "comment",
              "commenttext", "content", "body", "tweet", "message", "document", "question")  # fmt: skip
# These name one text of two, and make a pair with each other. The first set does so even beside `text`.
PARTNER_NAMES = ("hypothesis", "premise", "query", "question", "claim")
NAMES_WITHIN_PAIRS = (*PARTNER_NAMES, "sentence", "document", "doc", "passage", "context", "evidence",
                      "prompt", "answer", "response", "first", "second")  # fmt: skip
PAIR_NAMES = (("text", "textpair"), ("premise", "hypothesis"), ("sentence1", "sentence2"),
              ("question1", "question2"), ("text1", "text2"), ("texta", "textb"))  # fmt: skip
CONTEXT_NAMES = ("context", "contexts", "ctxs", "retrievedcontexts", "passages", "paragraphs", "documents",
                 "docs", "chunks", "sources")  # fmt: skip
QUERY_NAMES = ("query", "question", "anchor")
PASSAGE_NAMES = ("passage", "document", "doc", "context", "positive", "text")
LABEL_NAMES = ("label", "labels", "goldlabel", "isduplicate", "class", "sentiment", "target", "category")
KNOWN_NAMES = (*TEXT_NAMES, *(name for pair in PAIR_NAMES for name in pair), *LABEL_NAMES)
_PATH = re.compile(
    r"(?i)(?!https?:)(\S+\.(csv|tsv|tab|txt|md|jsonl?|ndjson|parquet|pq|xlsx?|pdf|docx?)(\.gz)?|[\w./~-]+/)"
)


def looks_like_a_path(string: str) -> bool:
    return bool(_PATH.fullmatch(string))
