"""The interface of a backend that is a Hugging Face network: a frozen copy, and a checked way to run it."""

import copy
import hashlib
import inspect
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from tokentilt.backends import parity_check
from tokentilt.backends.base import Need
from tokentilt.backends.network import abilities, routes
from tokentilt.backends.network.batched import Batched, row_of
from tokentilt.backends.network.routes import Route
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError, first_line
from tokentilt.core.grouping import in_groups
from tokentilt.core.traits import Traits
from tokentilt.features.base import Features, TokenRow
from tokentilt.features.tokens import Tokens
from tokentilt.models import devices, embeddings, fast_paths
from tokentilt.models.architectures import architecture
from tokentilt.models.batches import Batch
from tokentilt.models.copies import frozen_copy, quantiser, with_random_weights
from tokentilt.models.encoding import Encoder
from tokentilt.models.quieting import quiet
from tokentilt.models.wrappers import Unwrapped

T = TypeVar("T")


class Network(Batched):
    """It works on copies of the modules that share the caller's weights.

    So the caller's model keeps its mode, dtype, hooks and attention implementation. A subclass says what
    the plain model gives for one text (`reference`) and how a batch is run (`logits`), then calls `settle`.
    """

    traits: ClassVar[Traits] = Traits()
    can_mask = True
    has_cross_attention = False  # whether `attention` is that of a decoder to its encoder
    wrapper: Unwrapped | None = None  # the pipeline that the network came in, if our outputs must match it
    stand_in = Document.of(routes.STAND_IN)  # the text that is tried where the user has given none
    extremes: Sequence[Tokens] = ()  # a shortest and a longest input, on which the route must hold too
    most_passes = 1  # through the model, for one batch
    route: Route
    module: Any  # the copy that runs, with the route's fast paths
    probes: list[Tokens]

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        max_length: int | None = None,
        precision: str = "float32",
        device: Any = None,
        first_texts: Sequence[Document] = (),
        more_markers: Iterable[str] = (),
    ) -> None:
        """`first_texts` are the user's, on which the route and the tokenizer are checked."""
        super().__init__()
        self._callers = model
        self.first_texts = first_texts
        self.precision = precision
        self.device = torch.device(device or model.device)
        self._left_mps = self.device.type == "mps"
        if self._left_mps:
            self.device = torch.device("cpu")
        self.device_type = self.device.type
        self.batches_at_once = 16 if self.device.type == "cuda" else 1  # fetching outputs leaves a GPU idle
        if self.precision == "tf32" and self.device.type != "cuda":
            raise InputError("Precision tf32 needs a CUDA device. Use float32 or bfloat16.")
        with self.working():
            self.plain = frozen_copy(model, self.device, keep_half=self.precision == "bfloat16")
        self.config = self.plain.config
        self.config.use_cache = False
        self.config.return_dict = True
        self.batch_tokens = _usual_batch_tokens(self.plain, self.device)
        self.architecture = architecture(self.config)
        self.encoder = Encoder(tokenizer, self.config, max_length, first_texts, more_markers)
        self.max_length = self.encoder.max_length
        known_ids = (self.encoder.role_ids[role] for role in ("pad", "unk", "eos", "mask"))
        self.pad_id = next((token_id for token_id in known_ids if token_id is not None), 0)
        arguments = inspect.signature(type(self.plain).forward).parameters
        open_ended = any(argument.kind is argument.VAR_KEYWORD for argument in arguments.values())
        self.encoder.uses_type_ids &= open_ended or "token_type_ids" in arguments
        self._findings: dict[Hashable, Any] = {}
        self._eager: Any = None

    @abstractmethod
    def tokenize(self, documents: Sequence[Document]) -> list[Tokens]:
        """Return each document's tokens, as the model gets them in use."""

    @abstractmethod
    def reference(self, text: Tokens) -> Tensor:
        """Return the output for one text, by the plainest use of the plain model."""

    @abstractmethod
    def logits(
        self, embedded: Tensor | None, batch: Batch, layer: str = "word", module: Any = None
    ) -> Tensor:
        """Return the outputs [rows, entries], from the embeddings if they are given, or else from the ids."""

    def routes(self) -> Iterator[Route]:
        """The ways to run the model, fastest first."""
        return routes.usual(self.architecture)

    def trial(self, texts: Sequence[Document]) -> list[Tokens]:
        """The inputs from which `probes` are made."""
        return self.tokenize(texts)

    def checked_probes(self) -> list[int]:
        """Those of `probes` whose logits are held to the plain model's."""
        return list(range(len(self.probes)))

    def settle(self, question: Hashable) -> None:
        """Take the first route that gives the plain model's logits. A known model is not tried again."""
        fast_paths.limit_kernel_cache()
        self.probes = routes.probes(self)
        pairs = len(self.probes[0].document.segments)
        key: Any = (type(self), question, pairs, self.precision, self.device, type(self.encoder.tokenizer))
        self._findings = routes.remembered(self._callers, key)
        if (longest := max(map(len, self.extremes), default=0)) > self._findings.get("longest", 0):
            self._findings.clear()
            self._findings["longest"] = longest
        route, self._hidden_precision = self.finding("route", lambda: routes.choose(self))
        self.follow(route.in_bfloat16() if self.precision == "bfloat16" else route)

    def follow(self, route: Route) -> None:
        """Run the model by this route from now on."""
        self.route = route
        self.can_pad = route.pads
        self.can_batch = route.batches
        self._eager = None
        with self.working():
            self.module = self.variant()

    def finding(self, name: str, measure: Callable[[], T]) -> T:
        """Something measured once about the model. It must not hold weights, or depend on their values."""
        if name not in self._findings:
            with self.working(exact=True), torch.random.fork_rng([]):
                self._findings[name] = measure()
        return self._findings[name]  # type: ignore[no-any-return]

    def variant(self) -> Any:
        """Another copy of the modules, with the route's fast paths, for a method to alter."""
        module = frozen_copy(self.plain, self.device, keep_half=True)
        for fast_path in self.route.fast_paths:
            fast_path(module)
        return module

    def check(
        self, texts: Sequence[Features], outputs_of: Callable[..., np.ndarray], explains_prediction: bool
    ) -> None:
        whole = [text for text in texts if not text.truncated]  # the caller may have asked for another limit
        if self.wrapper and self.wrapper.compare and whole:
            documents = [text.document for text in whole]
            precision = self.settings()["precision"]
            parity_check.check_against_wrapper(self.wrapper, documents, outputs_of(whole), precision)

    def can_read(self, tokens: Features) -> bool:
        return self.encoder.can_read(tokens)

    @property
    def may_change(self) -> bool:
        """Only the user's code can build other weights from the same files."""
        return self.origin.code is not None

    def weights_digest(self) -> str:
        content = hashlib.sha256()
        for _, weight in sorted(self.plain.named_parameters()):
            content.update(weight.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy())
        return content.hexdigest()[:20]

    def randomised(self, seed: int) -> Self | None:
        if quantiser(self.plain):
            return None
        network = copy.copy(self)
        network.plain = with_random_weights(self.plain, self.device, seed)
        network._findings = dict(self._findings)
        network.follow(self.route)
        return network

    def lacks(self, need: Need) -> str | None:
        return self.finding(need, lambda: abilities.why_not(self, need))

    def settings(self) -> dict[str, Any]:
        precision = self._hidden_precision or self.precision
        return {"max_length": self.encoder.max_length, "precision": precision}

    def remarks(self, texts: Sequence[Document]) -> list[str]:
        remarks = []
        if self._left_mps:
            remarks.append("The model runs on the CPU here: Apple's MPS lacks the float64 that scores need.")
        if marked := [markers for text in texts if (markers := self.encoder.markers_in(text))]:
            remarks.append(
                f"{len(marked)} of {len(texts)} texts hold a special token, such as {marked[0][0]}, which is "
                "read as plain text. If it separates two texts, give them as a pair."
            )
        return remarks

    def filler(self, name: str) -> int:
        return self.encoder.filler(name)

    def spelling(self, token_id: int) -> str:
        return self.encoder.spelling(token_id) if token_id >= 0 else super().spelling(token_id)

    @contextmanager
    def working(self, exact: bool = False) -> Iterator[None]:
        products = devices.float32_products(self.precision == "tf32" and not exact)
        no_autocast = torch.autocast(self.device.type, enabled=False)
        with products, no_autocast, quiet(), torch.inference_mode(False), torch.enable_grad():
            yield

    def outputs(self, batch: Batch) -> Tensor:
        try:
            return self.logits(None, batch)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            raise InputError(
                f"This {self.config.model_type} model failed on a text of {batch.ids.shape[1]} tokens, some "
                f"perhaps hidden ({first_line(error)}). Try a lower `max_length`, or another `filler`."
            ) from error

    def embed(self, batch: Batch, layer: str = "word") -> Tensor:
        """Word embeddings, or the output of the whole embedding block."""
        block = embeddings.block(self.module) if layer == "block" else None
        if block is None:
            return self.module.get_input_embeddings()(batch.ids)
        return embeddings.output_of(block, lambda: self.forward(None, batch))

    def with_tail(
        self,
        embedded: Tensor | None,
        batch: Batch,
        layer: str,
        dropped: int,
        tail: tuple[Tensor, Tensor],
        limit: int | None = None,
    ) -> tuple[Tensor | None, Batch]:
        """`Batch.with_tail` for the ids and type ids of `tail`, and the embeddings that go with it."""
        longer = batch.with_tail(dropped, *tail, limit)
        if embedded is None:
            return None, longer
        own, width = self.embed(longer, layer), longer.ids.shape[1] - len(tail[0])
        kept = torch.arange(width, device=self.device) < (batch.lengths - dropped)[:, None]
        start = torch.where(kept[..., None], embedded[:, :width], own[:, :width])
        return torch.cat([start, own[:, width:]], 1), longer

    def forward(
        self, embedded: Tensor | None, batch: Batch, layer: str = "word", module: Any = None, **more: Any
    ) -> Any:
        """The model's output. From embeddings, positions never depend on which ids are pads."""
        module = self.module if module is None else module
        arguments = {**batch.arguments(self.encoder), **more}
        with ExitStack() as hooks:
            if embedded is not None and layer == "block" and (block := embeddings.block(module)) is not None:
                hooks.enter_context(embeddings.output_replaced(block, embedded))
                embedded = None
            if self.route.takes_embeddings:
                words = module.get_input_embeddings()(batch.ids) if embedded is None else embedded
                return module(inputs_embeds=words, **arguments)
            if embedded is not None:
                hooks.enter_context(embeddings.looked_up_as(module, batch.ids, embedded))
            if arguments["attention_mask"] is None and not arguments.get("use_cache"):
                arguments["attention_mask"] = torch.ones_like(batch.ids)
            return module(input_ids=batch.ids, **arguments)

    def forward_plain(self, batch: Batch, **more: Any) -> Any:
        """As a user calls the model on what its tokenizer gives."""
        arguments = batch.arguments(self.encoder) | {"attention_mask": torch.ones_like(batch.ids)}
        return self.plain(input_ids=batch.ids, **arguments, **more)

    def eager(self) -> Any:
        """Fused kernels keep no attention maps, so those come from a copy with the plain kernel."""
        if self._eager is None:
            self._eager = self.variant()
            self._eager.set_attn_implementation("eager")
        return self._eager

    @torch.no_grad()
    def attention(self, batch: Batch) -> Tensor:
        """[rows, keys, layers, queries], averaged over heads."""
        maps = self.forward(None, batch, module=self.eager(), output_attentions=True).attentions
        return torch.stack([layer.mean(1) for layer in maps], 1).permute(0, 3, 1, 2)

    def pooled_token(self) -> abilities.Pooled | None:
        """Which of the last layer's rows the head reads. None if that is unknown, or depends on the text."""
        return None

    def attention_maps(self, texts: Sequence[Features]) -> Iterator[np.ndarray]:
        """Yield each text's attention [layers, queries, tokens], averaged over heads."""
        for group in in_groups(texts, len, self.batch_tokens):  # the maps of long texts are large
            by_token = self.map_batches(group, lambda _, batch: self.attention(batch), rows_per_text=2)
            for text, maps in zip(group, by_token, strict=True):
                yield maps.transpose(1, 2, 0)[:, : self.query_count(row_of(text))]

    def query_count(self, row: TokenRow) -> int:
        """Return how many of a row's tokens are queries in `attention`."""
        return len(row.ids)

    def query_weights(self, queries: int) -> np.ndarray:
        """Return the weight that the head gives each of the last layer's rows."""
        pooled = self.pooled_token()
        if pooled == "mean":
            return np.full(queries, 1 / queries)
        return np.eye(queries)[-1 if pooled == "last" else 0]

    def embeddings_of(self, rows: Sequence[Any], layer: str = "word") -> np.ndarray:
        """Return the embeddings [rows, tokens, dimensions] of rows that have the same length."""
        return self.embed(Batch.pad(rows, self.pad_id, self.device), layer).detach().cpu().double().numpy()


def _usual_batch_tokens(model: Any, device: torch.device) -> int:
    """Return a batch size: on a GPU as many tokens as it can hold, and on a CPU those that fit its cache."""
    if device.type == "cuda":
        return 32768
    return int(np.clip(2**19 // embeddings.width(model), 1024, 4096))
