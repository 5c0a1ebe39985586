"""Tiny classifiers of each supported architecture, built without a download."""

import string

import torch
import transformers as hf
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from tokentilt.models import bilstm

WORDS = (  # noqa: SIM905
    "the a of and not but it was is at all good bad dull fine lovely soup novel table house water cat "
    "naps runs rude wrong barely edible type then meh ok movie liked i un ##put ##down ##able"
).split()
TEXTS = [
    "the soup was not good, but i liked it.",
    "a dull novel",
    "lovely house and a fine table of water, not bad at all!",
    "ok",
    "the cat naps. the cat runs.",
]
PAIRS = [("a cat naps.", "the cat runs."), ("the soup was good", "it was not bad at all, i liked it")]
ARCHITECTURES = ("bert", "modernbert", "distilbert", "roberta", "gpt2")


def wordpiece(type_ids=True):
    letters = string.ascii_lowercase + string.digits
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *string.punctuation, *letters]
    vocabulary = {piece: i for i, piece in enumerate(dict.fromkeys([*pieces, *(f"##{c}" for c in letters)]))}
    backend = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    backend.normalizer, backend.pre_tokenizer = (
        normalizers.BertNormalizer(),
        pre_tokenizers.BertPreTokenizer(),
    )
    backend.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    names = {f"{name}_token": f"[{name.upper()}]" for name in ("pad", "unk", "cls", "sep", "mask")}
    inputs = ["input_ids", *["token_type_ids"] * type_ids, "attention_mask"]
    return hf.PreTrainedTokenizerFast(tokenizer_object=backend, model_input_names=inputs, **names)


def byte_level(boundaries):
    special = ["<s>", "<pad>", "</s>", "<mask>"] if boundaries else ["<|endoftext|>"]
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=special, initial_alphabet=alphabet, show_progress=False)
    backend.train_from_iterator([*TEXTS, " ".join(WORDS), ". , . ,"], trainer)
    names = {"eos_token": special[0]}
    backend.post_processor = processors.ByteLevel(trim_offsets=False)
    if boundaries:
        backend.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
        names = {"cls_token": "<s>", "pad_token": "<pad>", "sep_token": "</s>", "mask_token": "<mask>"}
    inputs = ["input_ids", "attention_mask"]
    return hf.PreTrainedTokenizerFast(tokenizer_object=backend, model_input_names=inputs, **names)


def sentencepiece():
    letters = string.ascii_letters + string.digits + string.punctuation
    pieces = [(piece, 0) for piece in ("<s>", "<pad>", "</s>", "<unk>", "<mask>")]
    pieces += [(f"▁{word}", -1) for word in WORDS] + [(letter, -5) for letter in "▁\n" + letters]
    backend = Tokenizer(models.Unigram(pieces, unk_id=3))
    backend.pre_tokenizer = pre_tokenizers.Metaspace()
    backend.post_processor = processors.TemplateProcessing(
        single="<s> $A </s>", pair="<s> $A </s> </s> $B </s>", special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    names = {"cls_token": "<s>", "pad_token": "<pad>", "sep_token": "</s>", "unk_token": "<unk>"}
    inputs = ["input_ids", "attention_mask"]
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=backend, model_input_names=inputs, mask_token="<mask>", **names
    )


def build(architecture, width=32, positions=64, **options):
    """A model with weights large enough that its output depends visibly on every token."""
    torch.manual_seed(0)
    if architecture == "bilstm":
        tokenizer = bilstm.build_tokenizer([*TEXTS, *WORDS])
        config = bilstm.BiLSTMConfig(vocab_size=len(tokenizer), embedding_size=16, hidden_size=8, **options)
        model = bilstm.BiLSTMClassifier(config)
        model.embeddings.weight.data *= 10
        return model.eval(), tokenizer
    tokenizer = (
        byte_level(architecture == "roberta")
        if architecture in ("roberta", "gpt2")
        else wordpiece(architecture == "bert")
    )
    tokenizer = sentencepiece() if architecture == "xlm-roberta" else tokenizer
    sizes = {"num_hidden_layers": 2, "num_attention_heads": 2, "hidden_size": width}
    more = {
        "distilbert": {"hidden_dim": 2 * width},
        "gpt2": {"bos_token_id": 0, "eos_token_id": 0},
        "modernbert": {"intermediate_size": width, "local_attention": 8, "classifier_pooling": "mean"}
        | {"cls_token_id": 2, "sep_token_id": 3, "bos_token_id": 2, "eos_token_id": 3},
    }.get(architecture, {"intermediate_size": 2 * width})
    config = hf.AutoConfig.for_model(
        architecture,
        vocab_size=len(tokenizer),
        pad_token_id=tokenizer.pad_token_id,
        max_position_embeddings=positions,
        **sizes,
        **{"initializer_range": 0.8 / width**0.5, **more, **options},
    )
    model = hf.AutoModelForSequenceClassification.from_config(config)
    for name, weight in model.named_parameters():
        if name.endswith("bias"):
            weight.data.normal_(std=0.1)
    return model.eval(), tokenizer


def save(folder, architecture="bert", **options):
    for part in build(architecture, **options):
        part.save_pretrained(folder)
    return folder


def scores(rows, method=None, instance=0):
    chosen = rows["instance"].to_numpy() == instance
    if method is not None:
        chosen &= (rows["method"] == method).to_numpy()
    return rows["score"].to_numpy()[chosen]


def assert_close(found, expected, tolerance=1e-4):
    """Within a share of the largest score."""
    assert len(found) == len(expected)
    assert abs(found - expected).max() <= tolerance * abs(expected).max()
