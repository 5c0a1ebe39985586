"""Opening a checkpoint without running its code or unpickling it, unless asked to."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers

from tokentilt.core.errors import InputError, first_line
from tokentilt.models import bilstm
from tokentilt.models.hub import ADAPTER_CONFIG, read_json, weight_files
from tokentilt.models.memory import TOO_LARGE, told_if_out_of_memory
from tokentilt.models.quieting import quiet
from tokentilt.models.sizes import StoredSize

bilstm.register()

# By how a class's name ends, or by an adapter's `task_type`. A sequence classifier would read such weights
# in another way, or put a random head on them.
_OTHER_TASKS = {
    "TokenClassification|TOKEN_CLS": "token classification",
    "MultipleChoice": "multiple choice",
    "QuestionAnswering(Simple)?|QUESTION_ANS": "extractive question answering",
}


def load_model(
    folder: Path,
    seed: int = 0,
    allow_pickle: bool = False,
    trust_remote_code: bool = False,
    generates: bool = False,
    head: str = "SequenceClassification",
    dtype: str = "float32",
    **overrides: Any,
) -> tuple[Any, list[str]]:
    """Return a model with this `head`, or one that `generates` text, and the weights that its files lack."""
    with quiet(), torch.random.fork_rng([]), refusing_damage(folder, "model"):
        loader = getattr(transformers, f"AutoModelFor{head}")
        if generates:
            config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=trust_remote_code)
            loader = _language_loader(config)
        torch.default_generator.manual_seed(seed)  # a missing head is drawn at random
        model, info = loader.from_pretrained(
            folder,
            dtype=dtype,
            use_safetensors=None if allow_pickle else True,
            trust_remote_code=trust_remote_code,
            use_kernels=False,  # on CUDA they would be downloaded, and a compute node may have no network
            output_loading_info=True,
            **overrides,
        )
    return model, sorted({*info["missing_keys"], *(name for name, *_ in info["mismatched_keys"])})


def _language_loader(config: Any) -> Any:
    """Return the class that loads a language model with this config. It may also read images."""
    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    only_with_images = type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    if only_with_images and type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def stored_size(folder: Path) -> StoredSize:
    """Return the size of the checkpoint in a folder."""
    with refusing_damage(folder, "model"):
        return StoredSize.of_files(weight_files(folder), read_json(folder / "config.json"))


def is_classifier(folder: Path) -> bool:
    """Whether a checkpoint, or an adapter, was saved as one."""
    if (folder / ADAPTER_CONFIG).exists():
        return bool(read_json(folder / ADAPTER_CONFIG).get("task_type") == "SEQ_CLS")
    names = read_json(folder / "config.json").get("architectures") or ()
    return any(name.endswith("ForSequenceClassification") for name in names)


def saved_class(folder: Path) -> str:
    """Return the name of the class that a checkpoint was saved from, or "" if it does not say."""
    return str((read_json(folder / "config.json").get("architectures") or [""])[0])


def span_head(class_name: str) -> str | None:
    """Return "TokenClassification" or "QuestionAnswering" for a class with such a head, or else None."""
    found = re.search("(TokenClassification|QuestionAnswering)(Simple)?$", class_name)
    return found[1] if found else None


def check_architecture(folder: Path, generates: bool) -> None:
    """Refuse a checkpoint that would load as another function than the one that was saved."""
    config = read_json(folder / "config.json")
    name = saved_class(folder)
    if not span_head(name):
        refuse_other_task(name, f"A {name}")
    if config.get("auto_map") or not name:
        return
    saved = getattr(transformers, name, None)
    if saved is None and name != bilstm.BiLSTMClassifier.__name__:
        raise InputError(
            f"{folder} was saved from the class {name}, which transformers does not have. Load it with that "
            "class and pass the object, or file.py:name for a file that makes it."
        )
    is_language_model = saved is not None and saved.can_generate()
    if is_language_model and not generates:
        raise needs_prompt(f"A {name}")
    if generates and not is_language_model and not config.get("is_encoder_decoder"):
        raise InputError(
            f"This is a {name}, which generates no text. Give a language model, or remove `prompt`."
        )


def refuse_other_task(name: str, subject: str) -> None:
    for ending, task in _OTHER_TASKS.items():
        if re.search(f"({ending})$", name):
            raise InputError(
                f"{subject} is made for {task}, and does not give one label to a text. "
                "Pass a sequence classifier."
            )


def needs_prompt(subject: str) -> InputError:
    return InputError(
        f"{subject} is a language model, with no classes of its own. Give --prompt, with {{text}} in it, and "
        "either the answers as --classes, or --generate (keys of the same names in a study or in Python)."
    )


def load_tokenizer(folder: Path, trust_remote_code: bool = False) -> Any:
    with quiet(), refusing_damage(folder, "tokenizer"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=trust_remote_code)
    if len(tokenizer) <= len(tokenizer.all_special_ids):  # transformers makes an empty one out of nothing
        raise InputError(f"{folder} has no tokenizer files. Save the tokenizer there, or pass --tokenizer.")
    return tokenizer


@contextmanager
def refusing_damage(folder: Path, part: str) -> Iterator[None]:
    try:
        with told_if_out_of_memory(f"The {part} in {folder} does not fit into memory. {TOO_LARGE}"):
            yield
    except InputError:
        raise
    except ImportError as error:
        raise InputError(f"The {part} in {folder} needs a package: {first_line(error)}") from None
    except Exception as error:  # transformers, safetensors and the Hub's client each have their own
        if "trust_remote_code" in str(error):
            raise InputError(
                f"{folder} brings its own code. If you trust it, pass --trust-remote-code "
                "(`trust_remote_code` in a study or in Python)."
            ) from None
        raise InputError(
            f"The {part} in {folder} is damaged or not a text classifier's ({first_line(error)}). "
            "Save or download it again."
        ) from None
