"""A tiny tagger, reader and model of embeddings, built without a download."""

import tiny
import torch
import transformers as hf

TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
TEXTS = [
    "the soup was unputdownable, but i liked it.",
    "lovely house and a fine table of water, not bad at all!",
    "the cat naps. the cat runs. it was rude.",
]
QUESTIONS = [
    ("is the soup good?", "the cat naps. the soup was not good. i liked the house."),
    ("was it a novel?", "it was a dull novel, barely edible. then the cat runs."),
]


def with_head(kind, architecture="bert", **options):
    classifier, tokenizer = tiny.build(architecture, **options)
    torch.manual_seed(1)
    model = kind.from_config(classifier.config).eval()
    for name, weight in model.named_parameters():
        if name.endswith("bias"):
            weight.data.normal_(std=0.1)
    return model, tokenizer


def tagger(architecture="bert"):
    return with_head(hf.AutoModelForTokenClassification, architecture, id2label=dict(enumerate(TAGS)))


def reader(architecture="bert"):
    return with_head(hf.AutoModelForQuestionAnswering, architecture)


def embedder(folder, pooling="mean", include_prompt=True, dense=False, prompts=None):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    for part in with_head(hf.AutoModel):
        part.save_pretrained(folder / "body")
    layers = [
        modules.Transformer(str(folder / "body")),
        modules.Pooling(32, pooling, include_prompt=include_prompt),
    ]
    if dense:
        layers += [modules.Dense(32, 8), modules.Normalize()]
    return SentenceTransformer(modules=layers, prompts=prompts, device="cpu").eval()
