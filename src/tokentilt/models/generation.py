"""What a language model's own `generate` does. Our ways to run the model are held to it."""

from typing import Any

import torch
from torch import Tensor

from tokentilt.core.errors import InputError, first_line


def greedy(model: Any, ids: Tensor, most: int, **more: Any) -> Any:
    """The output of `generate` for one row. But for sampling and beams, the model's own settings hold."""
    try:
        return model.generate(
            input_ids=ids,
            attention_mask=torch.ones_like(ids),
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


def decoder_start(model: Any, tokenizer: Any, ids: Tensor) -> Tensor:
    """What the decoder has before an answer's first word.

    That may include a start token that is forced, or that the model learned from its labels, as BART does.
    """
    written = greedy(model, ids, 2).sequences[0]
    label = tokenizer(text_target="a")["input_ids"][0]
    openings = {model.generation_config.forced_bos_token_id, *{label} & set(tokenizer.all_special_ids)}
    return written[: 2 if int(written[1]) in openings else 1]
