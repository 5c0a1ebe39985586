"""What a language model's own `generate` does. Our ways to run the model are held to it."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from tokentilt.core.errors import InputError, first_line


def greedy(
    model: Any, tokenizer: Any, ids: Tensor, most: int, attention_mask: Tensor | None = None, **more: Any
) -> Any:
    """Return the output of `generate`. But for sampling and beams, the model's own settings hold."""
    try:
        return model.generate(
            input_ids=ids,
            attention_mask=torch.ones_like(ids) if attention_mask is None else attention_mask,
            tokenizer=tokenizer,  # for any stop strings
            max_new_tokens=most,
            do_sample=False,
            num_beams=1,
            use_cache=True,
            return_dict_in_generate=True,
            **more,
        )
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # a model's code may raise anything
        raise InputError(
            f"This {type(model).__name__} cannot generate from what its tokenizer gives "
            f"({first_line(error)}). Pass its own tokenizer, and check that `model.generate` works."
        ) from error


def end_ids(model: Any) -> set[int]:
    """The tokens at which `generate` stops."""
    stated = model.generation_config.eos_token_id
    return set(stated) if isinstance(stated, list | tuple) else {stated} - {None}


def stop_strings(model: Any) -> list[str]:
    """Return the strings after which `generate` stops."""
    stated = model.generation_config.stop_strings or []
    return [stated] if isinstance(stated, str) else list(stated)


def up_to_end(written: Sequence[int], ends: Collection[int]) -> list[int]:
    """Return the tokens up to and with the first of `ends`, or all if there is none."""
    end = next((place for place, token in enumerate(written) if token in ends), len(written))
    return list(written[: end + 1])


def decoder_start(model: Any, tokenizer: Any, ids: Tensor) -> Tensor:
    """What the decoder has before an answer's first word.

    That may include a start token that is forced, or that the model learned from its labels, as BART does.
    """
    written = greedy(model, tokenizer, ids, 2).sequences[0]
    label = tokenizer(text_target="a")["input_ids"][0]
    openings = {model.generation_config.forced_bos_token_id, *{label} & set(tokenizer.all_special_ids)}
    return written[: 2 if int(written[1]) in openings else 1]
