"""What a backend and a target declare about themselves. It decides which diagnostics apply."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Traits:
    has_answers: bool = False  # the log-probability of an answer is explained
    has_head: bool = False  # it has a classification head, whose weights we can see
    has_focus: bool = False  # the output is about a span of the text, such as an entity
    is_prompted: bool = False  # each class is a word to write, and its logit a log-probability
    reads_replies: bool = False  # the output is read from whole replies, by the user's `outcome`
    has_conversations: bool = False  # its texts are conversations, whose turns keep their order
    is_served: bool = False  # each output is a request to a server
    is_opaque: bool = False  # it may do to a text what we cannot see, such as cut it
