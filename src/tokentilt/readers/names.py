"""What people usually call their columns, as `cells.normal` spells it."""

TEXT_NAMES = ("text", "texts", "review", "reviews", "reviewtext", "sentence", "sentences", "comment",
              "commenttext", "content", "body", "tweet", "message", "document", "question")  # fmt: skip
NAMES_WITHIN_PAIRS = ("sentence", "document", "question")  # these often name one text of two
PAIR_NAMES = (("text", "textpair"), ("premise", "hypothesis"), ("sentence1", "sentence2"),
              ("question1", "question2"), ("text1", "text2"), ("texta", "textb"))  # fmt: skip
CONTEXT_NAMES = ("context", "contexts", "ctxs", "retrievedcontexts", "passages", "paragraphs", "documents",
                 "docs", "chunks", "sources")  # fmt: skip
LABEL_NAMES = ("label", "labels", "goldlabel", "isduplicate", "class", "sentiment", "target", "category")
KNOWN_NAMES = (*TEXT_NAMES, *(name for pair in PAIR_NAMES for name in pair), *LABEL_NAMES)
