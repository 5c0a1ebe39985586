"""Running a network on rows of token ids, in batches that fit its device's memory."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from tokentilt.backends.base import Backend, Outputs
from tokentilt.backends.batching import plan_batches
from tokentilt.core.grouping import in_groups
from tokentilt.features.base import Features, TokenRow
from tokentilt.features.tokens import Tokens
from tokentilt.models.batches import Batch
from tokentilt.models.memory import TOO_LONG, NoMemoryError

T = TypeVar("T")

_ROWS_OF_A_TREE = 64


def row_of(text: Features) -> TokenRow:
    """Return a tokenised text's ids and type ids, as one input row of a network."""
    assert isinstance(text, Tokens)
    return TokenRow(text.ids, text.type_ids)


class Batched(Backend):
    """The part of a network that makes batches. Its inputs are token rows."""

    takes_strings = False
    device: torch.device
    pad_id: int
    can_pad = True  # whether rows of different lengths can share a batch
    can_batch = True  # whether a row's output is the same whatever shares its batch
    free_tokens = 0  # how many tokens at the start of every row are computed once for all rows

    @abstractmethod
    def outputs(self, batch: Batch) -> Tensor:
        """Return the outputs [rows, entries] of one batch, on the device."""

    def to_bytes(self, model_input: TokenRow) -> bytes:
        """Serialise a row's ids and type ids, as the key of its cached output."""
        return model_input.ids.tobytes() + model_input.type_ids.tobytes()

    def from_bytes(self, stored: bytes) -> TokenRow:
        """Rebuild a row from the bytes that `to_bytes` returned: its ids, and then its type ids."""
        return TokenRow(*np.frombuffer(stored, np.int64).reshape(2, -1))

    def length(self, model_input: TokenRow) -> int:
        return len(model_input.ids)

    def cost(self, text: Features) -> int:
        """Return how many tokens one pass over a text computes: all but the prompt's cached prefix."""
        return text.token_count - self.free_tokens

    def batch(self, texts: Sequence[Features]) -> Batch:
        """Return tokenised texts, with nothing hidden, as one padded batch on the device."""
        return Batch.pad([row_of(text) for text in texts], self.pad_id, self.device)

    def runnable(self, row: TokenRow) -> TokenRow:
        """Return the row, or a single pad token if all its tokens were deleted, as a model needs one."""
        return row if len(row.ids) else TokenRow(np.array([self.pad_id]), np.zeros(1, dtype=np.int64))

    def run(self, inputs: Sequence[TokenRow]) -> Outputs:
        return self.run_together([inputs])

    def run_together(self, batches: Sequence[Sequence[TokenRow]]) -> list[np.ndarray]:
        """Run several batches, and return the outputs of all their rows as one list, in float64.

        Results are copied to the CPU only after all batches have been queued, which keeps a GPU busy.
        """
        with self.working(), torch.no_grad():
            outputs = [
                self.outputs(Batch.pad([self.runnable(row) for row in rows], self.pad_id, self.device))
                for rows in batches
            ]
        return [row for of_batch in outputs for row in of_batch.cpu().double().numpy()]

    def run_in_batches(self, inputs: Sequence[TokenRow]) -> Iterator[tuple[list[int], Outputs]]:
        """Run any number of rows, and yield the indices and outputs of each group of batches.

        If the device runs out of memory, the batch size is halved and the remaining rows are retried.
        """
        pending = dict(enumerate(inputs))
        while pending:
            try:
                for batches in self._batch_groups(pending):
                    outputs = self.run_together([[inputs[index] for index in batch] for batch in batches])
                    done = [index for batch in batches for index in batch]
                    for index in done:
                        del pending[index]
                    yield done, outputs
                return
            except torch.OutOfMemoryError:
                pass  # retry outside this block, since the exception keeps the batch's tensors alive
            self._halve_batches()

    def _batch_groups(self, rows: dict[int, TokenRow]) -> list[list[list[int]]]:
        """Split the rows into batches, and the batches into groups that are sent to the device together.

        `rows` maps an index to a row. The result is nested as groups, batches, indices.
        """
        indices = list(rows)
        if self.shares_prefixes:  # sorting puts rows with a common prefix into the same batch
            indices.sort(key=lambda index: rows[index].ids.tobytes())
            return [[batch] for batch in in_groups(indices, lambda _: 1, _ROWS_OF_A_TREE)]
        plan = self._plan_batches([len(row.ids) for row in rows.values()])
        batches = [[indices[place] for place in batch] for batch in plan]
        return list(in_groups(batches, lambda _: 1, self.batches_at_once))

    def _plan_batches(self, lengths: Sequence[int], rows_per_text: int = 1) -> list[list[int]]:
        """Group texts of these `lengths` into batches, and return the indices of each batch's texts.

        Each text is budgeted as `rows_per_text` rows, for work that needs more memory than a forward pass.
        """
        if not self.can_batch:
            return [[index] for index in range(len(lengths))]
        # A cached prefix takes no room. Negative results are not clipped to 0, so that different lengths stay
        # in different batches for a model that cannot pad.
        computed = [length - self.free_tokens for length in lengths]
        return plan_batches(computed, self.batch_tokens // rows_per_text, self.can_pad)

    def rows_that_fit(self, length: int) -> int:
        """Return how many rows of `length` tokens fit in one batch. A cached prefix takes no room."""
        return max(1, self.batch_tokens // max(1, length - self.free_tokens)) if self.can_batch else 1

    def map_batches(
        self, texts: Sequence[Features], work: Callable[[list[int], Batch], Tensor], rows_per_text: int = 1
    ) -> list[np.ndarray]:
        """Apply `work` to the texts in batches, and return its result for each text, without padding.

        `work` gets the indices of a batch's texts and the batch, and returns a tensor [texts, tokens, ...].
        It needs the memory of `rows_per_text` rows for each text. If memory runs out, smaller batches are
        tried.
        """

        def attempt() -> list[np.ndarray]:
            """Run `work` on all texts at the current batch size, and return the results in order."""
            plan = self._plan_batches([len(text) for text in texts], rows_per_text)
            results = [work(one, self.batch([texts[index] for index in one])).detach() for one in plan]
            parts = {
                index: part[: len(texts[index])]
                for indices, result in zip(plan, results, strict=True)
                for index, part in zip(indices, result.cpu().double().numpy(), strict=True)
            }
            return [parts[index] for index in range(len(texts))]

        return self.within_memory(attempt)

    def within_memory(self, attempt: Callable[[], T]) -> T:
        """Return `attempt()`. Each time the device runs out of memory, halve the batch size and retry."""
        while True:
            try:
                return attempt()
            except torch.OutOfMemoryError:
                pass  # retry outside this block, since the exception keeps the batch's tensors alive
            self._halve_batches()

    @property
    def tokens_in_a_pass(self) -> int:
        """The most tokens that the model gets at once, unless one text has more."""
        return self.batch_tokens

    def _halve_batches(self) -> None:
        """Halve the batch size after running out of memory. Raise an error if it cannot shrink further."""
        if self.tokens_in_a_pass == 1:
            raise NoMemoryError(TOO_LONG)
        self.batch_tokens = self.tokens_in_a_pass // 2
        torch.cuda.empty_cache()
