"""Tiny chat models with templates of four well-known forms, and the plain loops that answers are held to."""

import tiny
import torch
import transformers as hf
from tokenizers import decoders

_EACH = "{% for m in messages %}"
_OPEN = "{% endfor %}{% if add_generation_prompt %}"
TEMPLATES = {
    "llama": "<s>" + _EACH + "<|head|>{{ m.role }}<|/head|>\n\n{{ m.content | trim }}<|end|>"
    + _OPEN + "<|head|>assistant<|/head|>\n\n{% endif %}",
    "mistral": "<s>" + _EACH + "{% if m.role == 'assistant' %} {{ m.content }}<|end|>"
    "{% elif m.role == 'user' %}[INST] {{ m.content }} [/INST]"
    "{% else %}{{ m.content }} {% endif %}{% endfor %}",
    "qwen2": _EACH + "<|head|>{{ m.role }}\n{{ m.content }}<|end|>\n"
    + _OPEN + "<|head|>assistant\n{% endif %}",
    "gemma2": "<s>" + _EACH + "{% if m.role == 'system' %}{{ raise_exception('No system role') }}{% endif %}"
    "<|head|>{{ 'model' if m.role == 'assistant' else m.role }}\n{{ m.content | trim }}<|end|>\n"
    + _OPEN + "<|head|>model\n{% endif %}",
}  # fmt: skip
PROMPT = "the table:\n{text}\n\nis it {question}"
PASSAGES = ["The soup was good.", "A cat naps. The cat runs.", "It was not bad at all!", "I liked the house."]
CASE = {"id": "q7", "question": "a dull novel?", "text": PASSAGES, "reply": "The cat naps. It was good."}


def tokenizer_of(form):
    if form in ("mistral", "gemma2"):
        tokenizer = tiny.sentencepiece()
        tokenizer.backend_tokenizer.decoder = decoders.Metaspace()
    else:
        tokenizer = tiny.byte_level(boundaries=False)
        tokenizer.backend_tokenizer.decoder = decoders.ByteLevel()
    markers = {
        "bos_token": "<s>",
        "eos_token": "<|end|>",
        "additional_special_tokens": ["<|head|>", "<|/head|>"],
    }
    tokenizer.add_special_tokens(markers)
    tokenizer.chat_template = TEMPLATES.get(form)
    return tokenizer


def build(form, **options):
    tokenizer = tokenizer_of(form)
    ids = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id, "pad_token_id": 0}
    torch.manual_seed(0)
    if form == "t5":
        sizes = {
            "d_model": 32,
            "d_kv": 8,
            "d_ff": 32,
            "num_layers": 2,
            "num_heads": 2,
            "initializer_factor": 2.0,
        }
        config = hf.T5Config(vocab_size=len(tokenizer), decoder_start_token_id=0, **sizes, **ids)
        return hf.AutoModelForSeq2SeqLM.from_config(config).eval(), tokenizer
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.2}
    sizes["max_position_embeddings"] = 512
    if form not in ("gpt2", "bloom"):
        sizes |= {"intermediate_size": 32, "num_key_value_heads": 1, "head_dim": 16}
    if form in ("mistral", "gemma2"):
        sizes["sliding_window"] = 40
    config = hf.AutoConfig.for_model(form, vocab_size=len(tokenizer), **ids, **sizes | options)
    return hf.AutoModelForCausalLM.from_config(config).eval(), tokenizer


def rendered(tokenizer, passages, system=None, question=CASE["question"]):
    message = PROMPT.format(text="\n\n".join(passages), question=question)
    if not tokenizer.chat_template:
        return message
    turns = [{"role": "system", "content": system}] * bool(system) + [{"role": "user", "content": message}]
    return tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)


def ids_of(tokenizer, string):
    return tokenizer(string, add_special_tokens=False)["input_ids"]


def generated(model, ids, most):
    written = model.generate(torch.tensor([ids]), attention_mask=torch.ones(1, len(ids)), max_new_tokens=most)
    written = written[0, 1 if model.config.is_encoder_decoder else len(ids) :].tolist()
    return written[:-1] if written[-1] == model.config.eos_token_id and len(written) > 1 else written


@torch.no_grad()
def by_token(model, ids, answer):
    """The log-probability of each of the answer's tokens, from one whole pass."""
    if model.config.is_encoder_decoder:
        logits = model(torch.tensor([ids]), labels=torch.tensor([answer])).logits[0]
    else:
        logits = model(torch.tensor([ids + answer])).logits[0, -len(answer) - 1 : -1]
    return logits.log_softmax(-1)[range(len(answer)), answer].double().numpy()
