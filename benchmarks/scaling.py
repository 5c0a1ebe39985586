"""How time and memory grow with the number of texts, and with a text's length."""

import common

import tokentilt


def six_methods(count: int) -> tuple[float, float]:
    model, tokenizer = common.load("BERT-tiny")
    tokentilt.explain(model, ["a b"], common.SIX_METHODS, tokenizer)
    spent = common.seconds(tokentilt.explain, model, common.words(count), common.SIX_METHODS, tokenizer)
    return spent, common.peak_gigabytes()


def long_text() -> tuple[int, float]:
    model, tokenizer = common.load("BERT-base")
    rows = tokentilt.explain(model, common.words(1, 510), ["int_grad_x_input"], tokenizer)
    return len(rows), common.peak_gigabytes()


if __name__ == "__main__":
    (few, small), (many, large) = (common.in_new_process(six_methods, count) for count in (32, 320))
    print(f"BERT-tiny, 32 texts: {few:.1f} s, {small:.2f} GB. 320 texts: {many:.1f} s, {large:.2f} GB.")
    print(f"Ten times the texts take {many / few:.1f} times as long (target: at most 11).", flush=True)
    tokens, memory = common.in_new_process(long_text)
    print(f"Integrated Gradients on BERT-base, {tokens} tokens: {memory:.2f} GB (target: under 4).\n")
