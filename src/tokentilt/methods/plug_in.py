"""What a user's own method gets: a text and an engine with the calls of docs/methods.md, and no more."""

from dataclasses import dataclass, field, replace
from typing import Self, get_args

import numpy as np

from tokentilt.backends.base import Need
from tokentilt.core.errors import InputError, suggest
from tokentilt.core.outputs import Scale
from tokentilt.engine.core import Engine
from tokentilt.features.base import Features


@dataclass(frozen=True, eq=False)
class PlugInText:
    """The text to explain. Its arrays are copies, so a method may write to them."""

    tokens: list[str]  # how each token, or larger unit, is spelled
    ids: np.ndarray
    special: np.ndarray  # true for boundary tokens, and for all else that is not explained
    target: int  # the class to explain
    foil: int | None  # the class that it is set against
    _features: Features = field(repr=False)

    @classmethod
    def _of(cls, text: Features) -> Self:
        """Return the view of a text's features that a plug-in gets, with copies that it may change."""
        return cls(list(text.tokens), text.ids.copy(), text.special.copy(), text.target, text.foil, text)

    def _as_features(self) -> Features:
        """Return the text for the engine, with any changes that the method has made."""
        ids = np.asarray(self.ids, dtype=np.int64)
        return replace(self._features, ids=ids, special=self.special, target=self.target, foil=self.foil)

    def __len__(self) -> int:
        return len(self.ids)


class PlugInEngine:
    """The model, as a method may ask it. All arrays are numpy's."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def masked(
        self, text: PlugInText, keep: np.ndarray, filler: str | None = None, output: str = "probability"
    ) -> np.ndarray:
        """Return the explained output for each row of `keep` [rows, tokens].

        Where `keep` is false, `filler` hides the token: "mask", "pad", "unk" or "delete". By default,
        tokens and words are masked, and larger units are deleted. Boundary tokens always stay.
        `output` is "probability", "logit" or "contrast".
        """
        _check_scale(output)
        return self._engine.masked(text._as_features(), keep, filler, output)

    def embeddings(self, text: PlugInText) -> np.ndarray:
        """Return the word embeddings [tokens, dimensions]."""
        self._require("gradients")
        network = self._engine.network
        return network.map_batches([text._as_features()], lambda _, batch: network.embed(batch))[0]

    def gradients(self, text: PlugInText, at: np.ndarray | None = None, output: str = "logit") -> np.ndarray:
        """Return the explained output's gradient at the text's embeddings, or `at` others of that shape.

        `at` may hold many points, as [..., tokens, dimensions]. The result has the same shape.
        """
        from tokentilt.engine.gradients import gradients_at

        self._require("gradients")
        _check_scale(output)
        engine = self._engine
        return engine.network.within_memory(lambda: gradients_at(engine, text._as_features(), at, output))

    def attention_maps(self, text: PlugInText) -> np.ndarray:
        """Return the attention [layers, queries, tokens], averaged over heads."""
        self._require("attention")
        (maps,) = self._engine.network.attention_maps([text._as_features()])
        return maps

    def _require(self, need: Need) -> None:
        """Raise an error if a plug-in asks for gradients or attention that this model or unit cannot give.

        A plug-in that declares `needs` never gets here in that state, so the error tells the user to declare
        it.
        """
        reason = self._engine.lacks(need)
        if not reason and self._engine.unit != "token":
            reason = "they exist only for tokens"
        if reason:
            raise InputError(f'A method asked for {need}, but {reason}. Set `needs = "{need}"` in its class.')


def _check_scale(output: str) -> None:
    """Check that a plug-in asked for a known kind of output."""
    if output not in get_args(Scale):
        raise InputError(f"A method asked for the output {output!r}; {suggest(output, get_args(Scale))}")
