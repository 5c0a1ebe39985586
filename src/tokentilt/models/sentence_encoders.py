"""A sentence-transformers model of embeddings: loading one, and taking it apart."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tokentilt.core.errors import InputError
from tokentilt.core.progress import warn
from tokentilt.core.texts import Segments

AS_A_FUNCTION = "Wrap it in a function from pairs to their similarity, and give score=True."
_PASSAGE_PROMPTS = ("document", "passage", "corpus")  # as `encode_document` looks for them


@dataclass(frozen=True)
class SentenceParts:
    """What a model of embeddings does before and after its transformer."""

    query_prompt: str
    passage_prompt: str
    after: Any  # its pooling and any further modules, as one module


def parts_of(model: Any) -> SentenceParts:
    """Return a loaded model's prompts and pooling. Refuse one that is not built on a single transformer."""
    from torch import nn

    first, *others = model
    if not hasattr(first, "auto_model") or not others:
        raise InputError(
            f"This model begins with a {type(first).__name__}, and not with a transformer and its pooling. "
            f"{AS_A_FUNCTION}"
        )
    if model.similarity_fn_name != "cosine" and type(others[-1]).__name__ != "Normalize":
        warn(
            f"This model compares texts by '{model.similarity_fn_name}', and what is explained is their "
            "cosine."
        )
    prompts = {name: prompt or "" for name, prompt in model.prompts.items()}
    default = prompts.get(model.default_prompt_name, "")
    for_passage = next((prompts[name] for name in _PASSAGE_PROMPTS if name in prompts), default)
    after = nn.Sequential(*others)
    if dimensions := getattr(model, "truncate_dim", None):
        after.register_forward_hook(
            lambda _, __, output: {"sentence_embedding": output["sentence_embedding"][:, :dimensions]}
        )
    return SentenceParts(prompts.get("query", default), for_passage, after)


def own_similarities(model: Any, texts: Sequence[Segments]) -> np.ndarray:
    """Return [texts, 1] the cosine of each query and passage, less any rival's, by the model's own calls."""
    from sentence_transformers.util import pairwise_cos_sim

    queries, *passages = map(list, zip(*texts, strict=True))
    options = {"convert_to_tensor": True, "show_progress_bar": False}
    encoded = model.encode_query(queries, **options).float()
    cosines = [pairwise_cos_sim(encoded, model.encode_document(one, **options).float()) for one in passages]
    return np.array((cosines[0] - sum(cosines[1:])).tolist())[:, None]


def load(folder: Path, allow_pickle: bool, trust_remote_code: bool, placed: dict[str, Any]) -> Any:
    """Load the model in a folder. `placed` are the options that give it its precision."""
    from tokentilt.models.loading import refusing_damage
    from tokentilt.models.quieting import quiet

    if not (folder / "modules.json").is_file():
        raise InputError(
            f"{folder} is no sentence-transformers model, so it does not say how its tokens are pooled. "
            "Build a SentenceTransformer with the right pooling, and pass that."
        )
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError:
        raise InputError(
            "A similarity needs sentence-transformers. Run `pip install sentence-transformers`."
        ) from None
    options = {"dtype": placed["dtype"], "use_safetensors": None if allow_pickle else True}
    with quiet(), refusing_damage(folder, "model"):
        return SentenceTransformer(
            str(folder),
            device="cpu",
            trust_remote_code=trust_remote_code,
            local_files_only=True,
            model_kwargs=options,
        )
