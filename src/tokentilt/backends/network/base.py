"""The interface of a backend that is a Hugging Face network: a frozen copy, and a checked way to run it."""

import copy
import hashlib
from abc import abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, ClassVar, Self, TypeVar
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor

from tokentilt.backends import parity_check
from tokentilt.backends.base import Need
from tokentilt.backends.network import abilities, callers_model, route_choice
from tokentilt.backends.network.batched import row_of
from tokentilt.backends.network.forward_passes import ForwardPasses
from tokentilt.backends.network.measurements import Measurements, measurements_of
from tokentilt.backends.network.protocol import Pooled
from tokentilt.backends.network.routes import STAND_IN, Route, usual_routes
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.grouping import in_groups
from tokentilt.core.notes import Note
from tokentilt.core.texts import split_at
from tokentilt.core.traits import Traits
from tokentilt.features.base import Features, TokenRow
from tokentilt.features.tokens import Tokens
from tokentilt.models import devices, fast_paths
from tokentilt.models.architectures import architecture
from tokentilt.models.batches import Batch, accepts_type_ids, usual_batch_tokens
from tokentilt.models.copies import float32_copy, frozen_copy, quantiser
from tokentilt.models.encoding import Encoder
from tokentilt.models.memory import TOO_LARGE, TOO_LONG, told_if_out_of_memory
from tokentilt.models.precision import HALF, JITTERS, add_jitter, input_device, is_spread, runs_as_loaded
from tokentilt.models.quieting import quiet
from tokentilt.models.random_weights import with_random_weights
from tokentilt.models.wrappers import Unwrapped
from tokentilt.store.records import RouteCheck

T = TypeVar("T")


class Network(ForwardPasses):
    """A Hugging Face network. It runs on copies of the modules, which share the caller's weights.

    So the caller's model keeps its mode, dtype, hooks and attention implementation. A subclass defines
    `plain_output` for one text and `logits` for a batch, and then calls `choose_route`.
    """

    traits: ClassVar[Traits] = Traits()
    options: ClassVar[Collection[str]] = ("classes", "score", "multi_label", "hypothesis", "prompt", "system")
    can_mask = True
    knows_its_corpus = False  # its vocabulary comes from the texts' corpus, so an unknown word is a rare one
    has_cross_attention = False  # whether `attention` is that of a decoder to its encoder
    wrapper: Unwrapped | None = None  # the pipeline that the network came in, if our outputs must match it
    stand_in = Document.of(STAND_IN)  # the text that is tried where the user has given none
    extreme_inputs: Sequence[Tokens] = ()  # a shortest and a longest, on which the route is checked too
    most_passes = 1  # through the model, for one batch
    trial_inputs: list[Tokens]  # on which routes and abilities are tried

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        max_length: int | None = None,
        precision: str | None = None,
        device: Any = None,
        first_texts: Sequence[Document] = (),
        more_markers: Iterable[str] = (),
    ) -> None:
        """Make a frozen copy of the model on `device` (by default its own), and set up its tokenizer.

        `precision` is the user's, or None for the model's own where that is kept. `first_texts` are a few of
        the user's documents, to test routes and the tokenizer on. `more_markers` are special tokens, such as
        a chat template's, that are read as plain characters within a text.
        """
        super().__init__()
        self._callers_model = model
        self.first_texts = first_texts
        self.is_as_loaded = runs_as_loaded(model, precision)
        self.precision = precision
        self.device = torch.device(device) if device and not is_spread(model) else input_device(model)
        self._was_on_mps = self.device.type == "mps"  # Apple's GPU is not supported: the CPU is used
        if self._was_on_mps:
            self.device = torch.device("cpu")
        self.device_type = self.device.type
        self.batches_at_once = 16 if self.device.type == "cuda" else 1  # fetching outputs leaves a GPU idle
        if self.precision == "tf32" and self.device.type != "cuda":
            raise InputError("Precision tf32 needs a CUDA device. Use float32 or bfloat16.")
        with (
            self.working(),
            told_if_out_of_memory(f"The model does not fit the device's memory. {TOO_LARGE}"),
        ):
            if self.is_as_loaded:
                self.plain = frozen_copy(model, self.device)
            else:
                self.plain = float32_copy(model, self.device, keep_half=precision == "bfloat16")
        self.dtype = model.dtype if self.is_as_loaded else torch.float32
        self.config = self.plain.config
        self.config.use_cache = False
        self.config.return_dict = True
        self.batch_tokens = usual_batch_tokens(self.plain, self.device)
        self.architecture = architecture(self.config)
        self.encoder = Encoder(tokenizer, self.config, max_length, first_texts, more_markers)
        self.max_length = self.encoder.max_length
        known_ids = (self.encoder.role_ids[role] for role in ("pad", "unk", "eos", "mask"))
        self.pad_id = next((token_id for token_id in known_ids if token_id is not None), 0)
        self.encoder.uses_type_ids &= accepts_type_ids(self.plain)
        self._measurements: Measurements = {}  # the cache of `measure_once`
        self._copies: WeakSet[Any] = WeakSet()  # those that `module_copy` has made
        self._eager: Any = None  # the copy that returns attention maps, made by `eager` on first use

    @abstractmethod
    def tokenize(self, documents: Sequence[Document]) -> list[Tokens]:
        """Return each document's tokens, with any prompt around them, cut to the model's length limit."""

    @abstractmethod
    def plain_output(self, text: Tokens) -> Tensor:
        """Return the plain model's output for one text, unbatched. Every route must reproduce it."""

    def routes(self) -> Iterator[Route]:
        """Yield the ways to run the model, fastest first."""
        return usual_routes(self.architecture)

    def tokenize_for_trial(self, documents: Sequence[Document]) -> list[Tokens]:
        """Tokenise documents for the trial inputs: the few short inputs on which routes are tested."""
        return self.tokenize(documents)

    def trial_indices_to_compare(self) -> list[int]:
        """Return the indices of the trial inputs whose outputs are compared with the plain model's."""
        return list(range(len(self.trial_inputs)))

    def choose_route(self, question: Hashable) -> None:
        """Switch to the fastest route that reproduces the plain model's outputs on a few trial inputs.

        The choice is cached for each model and `question`, which identifies the task (such as a prompt).
        """
        fast_paths.limit_kernel_cache()
        texts = [text for text in self.tokenize_for_trial(self.first_texts) if not text.is_empty]
        texts = texts or self.tokenize_for_trial([self.stand_in])
        self.trial_inputs = route_choice.make_trial_inputs(texts, self.encoder.max_length)
        self._recall_measurements(question)
        choice = self.measure_once("route", lambda: route_choice.choose(self))
        self._own_precision = choice.own_precision
        is_narrowed = self.precision == "bfloat16" and not self.is_as_loaded
        self.use_route(choice.route.in_bfloat16() if is_narrowed else choice.route)
        self.route_check = RouteCheck(
            route=self.route.described(),
            copy_difference=self.measure_once("caller", self._difference_from_caller),
            route_difference=choice.difference,
            rounding=choice.rounding,
        )

    def _difference_from_caller(self) -> float | None:
        """Return how far the plain model's logits for one input lie from those of the caller's own object."""
        return callers_model.difference_from(self._callers_model, self.plain, self.trial_arguments())

    def trial_arguments(self) -> dict[str, Any]:
        """Return the arguments with which a user would call the model on the first trial input."""
        return self.plain_arguments(self.batch(self.trial_inputs[:1]))

    def _recall_measurements(self, question: Hashable) -> None:
        """Set `_measurements` to the cache of what earlier backends measured on this model and task.

        The cache is emptied if this backend's longest input is longer than any that was tested before.
        """
        segment_count = len(self.trial_inputs[0].document.segments)
        tokenizer_class = type(self.encoder.tokenizer)
        key: Any = (
            type(self),
            question,
            segment_count,
            self.precision,
            self.dtype,
            self.device,
            tokenizer_class,
        )
        self._measurements = measurements_of(self._callers_model, key)
        longest = max(map(len, self.extreme_inputs), default=0)
        if longest > self._measurements.get("longest", 0):
            self._measurements.clear()
            self._measurements["longest"] = longest

    def use_route(self, route: Route) -> None:
        """Run the model by this route from now on."""
        self.route = route
        self.can_pad = route.pads
        self.can_batch = route.batches
        self._eager = None
        with self.working():
            self.module = self.module_copy()

    def measure_once(self, name: str, measure: Callable[[], T]) -> T:
        """Return the result of `measure()`, which is called only the first time and cached under `name`.

        The cache outlives this backend, so the result must not contain weights or depend on their values.
        """
        if name not in self._measurements:
            with self.working(exact=True), torch.random.fork_rng([]), told_if_out_of_memory(TOO_LONG):
                self._measurements[name] = measure()
        return self._measurements[name]  # type: ignore[no-any-return]

    def module_copy(self) -> Any:
        """Return a new copy of the model with the route's optimisations, for a method to alter freely."""
        module = frozen_copy(self.plain)
        for fast_path in self.route.fast_paths:
            fast_path(module)
        self._copies.add(module)
        return module

    def release(self) -> None:
        """Free the packed matrices, which would otherwise wait for Python's garbage collector."""
        for module in self._copies:
            fast_paths.drop_packed(module)

    def check(
        self, texts: Sequence[Features], outputs_of: Callable[..., np.ndarray], explains_prediction: bool
    ) -> None:
        """Check that our outputs match those of the pipeline or other wrapper that the model came in."""
        # The wrapper may have another length limit, and reads a special token within a text as one.
        whole = [text for text in texts if not (text.truncated or self.encoder.markers_in(text.document))]
        if self.wrapper and self.wrapper.compare and whole:
            documents = [text.document for text in whole]
            precision = self.settings()["precision"]
            parity_check.check_against_wrapper(self.wrapper, documents, outputs_of(whole), precision)

    def can_read(self, tokens: Features) -> bool:
        """Return whether the tokenizer knows most letters of each text, passage, field and answer."""
        if self.knows_its_corpus or self.encoder.role_ids["unk"] not in tokens.ids:
            return True
        document = tokens.document
        passages = [one for part in document.texts for one in split_at(part.string, part.passages or (0,))]
        others = [part.string for part in document.parts[len(document.texts) :]]
        return self.encoder.can_read(tokens) and all(map(self.encoder.can_spell, passages + others))

    @property
    def may_change(self) -> bool:
        """Whether the same files may give other weights next time: true if the user's code builds them."""
        return self.origin.code is not None

    def weights_digest(self) -> str | None:
        """Return a short SHA-256 hash of all parameters, in the order of their names. None if offloaded."""
        if self._is_offloaded:
            return None
        content = hashlib.sha256()
        for _, weight in sorted(self.plain.named_parameters()):
            content.update(weight.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy())
        return content.hexdigest()[:20]

    @property
    def _is_offloaded(self) -> bool:
        return any(weight.is_meta for weight in self.plain.parameters())

    def randomised(self, seed: int) -> Self | None:
        """Return a copy of this backend with random weights. None if quantised, offloaded or out of room."""
        if quantiser(self.plain) or self._is_offloaded:
            return None
        with suppress(torch.OutOfMemoryError, MemoryError):
            return self._variant(with_random_weights(self.plain, seed))
        return None

    @property
    def rounds(self) -> bool:
        return self.dtype in HALF

    def jittered(self) -> list[Self]:
        """Return copies of this backend that each round in another way, or none in float32."""
        variants = []
        for seed in range(JITTERS if self.rounds else 0):
            plain = frozen_copy(self.plain)
            add_jitter(plain, seed)
            variants.append(self._variant(plain))
        return variants

    def _variant(self, plain: Any) -> Self:
        """Return a copy of this backend for an altered model. It takes the same route, once there is one."""
        network = copy.copy(self)
        network.plain = plain
        network._measurements = dict(self._measurements)
        if self.route_check:
            network.use_route(self.route.followed_by(fast_paths.without_packing))
        return network

    def lacks(self, need: Need) -> str | None:
        """Return why the network cannot supply `need`, such as gradients, or None. The test is cached."""
        return self.measure_once(need, lambda: abilities.why_not(self, need))

    def settings(self) -> dict[str, Any]:
        # A model may impose its own precision, as by quantisation.
        precision = self._own_precision or self.precision or "float32"
        settings = {"max_length": self.encoder.max_length, "precision": precision}
        return settings | ({"as_loaded": True} if self.rounds else {})

    def remarks(self, documents: Sequence[Document]) -> list[Note]:
        """Return notes if the CPU is used in place of MPS, and if texts contain tokens such as `[SEP]`."""
        remarks = []
        if self._was_on_mps:
            remarks.append(Note("cpu_instead_of_mps"))
        marked = [markers for markers in map(self.encoder.markers_in, documents) if markers]
        if marked:
            remarks.append(
                Note("special_tokens", count=len(marked), total=len(documents), example=marked[0][0])
            )
        return remarks

    def filler(self, name: str) -> int:
        """Return the id of the token that replaces a hidden one. `name` is "mask", "pad" or "unk"."""
        return self.encoder.filler(name)

    def spelling(self, token_id: int) -> str:
        """Return a token as the vocabulary spells it, or "(deleted)" for the negative id of deletion."""
        return self.encoder.spelling(token_id) if token_id >= 0 else super().spelling(token_id)

    @contextmanager
    def working(self, exact: bool = False) -> Iterator[None]:
        """Within this block, turn gradients on, and autocast and transformers' logging off.

        TF32 matrix products are on only if that precision was asked for and `exact` is false.
        """
        products = devices.float32_products(self.precision == "tf32" and not exact)
        no_autocast = torch.autocast(self.device.type, enabled=False)
        with products, no_autocast, quiet(), torch.inference_mode(False), torch.enable_grad():
            yield

    def eager(self) -> Any:
        """Return a cached copy of the model with eager attention, since fused kernels return no maps."""
        if self._eager is None:
            self._eager = self.module_copy()
            self._eager.set_attn_implementation("eager")
        return self._eager

    @torch.no_grad()
    def attention(self, batch: Batch) -> Tensor:
        """Return the attention [rows, keys, layers, queries], averaged over heads."""
        maps = self.forward(None, batch, module=self.eager(), output_attentions=True).attentions
        return torch.stack([layer.float().mean(1) for layer in maps], 1).permute(0, 3, 1, 2)

    def pooled_token(self) -> Pooled | None:
        """Return which token's final hidden state the head reads, or None if that is unknown or varies."""
        return None

    def attention_maps(self, texts: Sequence[Features]) -> Iterator[np.ndarray]:
        """Yield each text's attention [layers, queries, tokens], averaged over heads."""
        for group in in_groups(texts, len, self.batch_tokens):  # to bound the memory that maps take
            # Attention maps are large, so each text counts as two rows and the batches are half the size.
            by_token = self.map_batches(group, lambda _, batch: self.attention(batch), rows_per_text=2)
            for text, maps in zip(group, by_token, strict=True):
                yield maps.transpose(1, 2, 0)[:, : self.query_count(row_of(text))]

    def query_count(self, row: TokenRow) -> int:
        """Return how many of a row's tokens are queries in `attention`."""
        return len(row.ids)

    def query_weights(self, queries: int) -> np.ndarray:
        """Return each query token's weight in the output: uniform, or 1 for the token the head reads."""
        pooled = self.pooled_token()
        if pooled == "mean":
            return np.full(queries, 1 / queries)
        return np.eye(queries)[-1 if pooled == "last" else 0]
