"""A made-up language model whose reply is a known function of its context."""

import re

import numpy as np

import tokentilt
from tokentilt.backends import catalogue
from tokentilt.backends.base import AnswerBackend
from tokentilt.core.documents import Answer

UNSAID = -6.0  # the log-probability of a word that the model would not write
_CUT = "<cut>"
_TOKEN = re.compile(r"\s*(?:\w+|\S)")


class Scripted(AnswerBackend):
    """Each word is a token. It is certain if the reply to this context has it, or the answer had it before.

    A word that only the context has is nearly as likely, since a real model tends to copy.
    """

    options = ("prompt", "outcome")  # the prompt is not read

    def __init__(self, request, documents):
        super().__init__()
        self.reply = request.model

    def generate(self, prompt):
        return self.reply(prompt.segments[0])

    def generate_many(self, prompts, stop_after=None):
        for prompt in prompts:
            tokens = _TOKEN.findall(self.generate(prompt))
            yield "".join(tokens[:stop_after]) + (_CUT if len(tokens[:stop_after]) < len(tokens) else "")

    def generated_answer(self, prompt, generated):
        return Answer(string=generated.removesuffix(_CUT), is_cut_off=generated.endswith(_CUT))

    def answer_starts(self, answer):
        return np.array([token.start() for token in _TOKEN.finditer(answer.string)] or [0])

    def run(self, inputs):
        return [self._log_probabilities(one.segments[0], one.answer.string) for one in inputs]

    def _log_probabilities(self, context, answer):
        said, seen, tokens = words(self.reply(context)), words(context), words(answer)
        certain = [token in said or token in tokens[:place] for place, token in enumerate(tokens)]
        return (
            np.where(certain, 0.0, [-2.0 if token in seen else UNSAID for token in tokens])
            if tokens
            else [0.0]
        )

    def settings(self):
        return {}


def words(string):
    return [token.strip().lower() for token in _TOKEN.findall(string)]


def cite(monkeypatch, reply, *contexts, given=None, **options):
    """Cite the model `reply` on each context, or else the `given` answer."""
    monkeypatch.setattr(catalogue, "OPENERS", [Scripted])
    cases = [{"text": context} for context in contexts]
    if given:
        cases = [case | {"reply": given} for case in cases]
        options["answer"] = "reply"
    return tokentilt.cite(reply, cases, **options)


def cited(result):
    return sorted(set(result.citations.query("cited")["position"]))


def shown(result):
    return " ".join(repr(result).split())
