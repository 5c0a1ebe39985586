"""A text that the tokenizer turns into unknown tokens gets no scores and no verdict."""

import chats
import pytest
import tiny

import tokentilt
from tokentilt.backends.catalogue import classifier_backend
from tokentilt.core.documents import Document
from tokentilt.engine.core import Engine

CHINESE = "磨坊是托娃建的。"


@pytest.mark.parametrize("unit", ["token", "word", "sentence"])
def test_such_a_text_is_skipped_and_counted_and_one_unknown_word_is_not(bert, unit):
    texts = ["a dull novel. it was bad.", CHINESE, "the soup 汤 was good. 🦑🦑🦑"]
    with pytest.warns(UserWarning, match="cannot read 1 of 3 texts, first of all text 1"):
        rows = tokentilt.explain(bert[0], texts, ["occlusion"], bert[1], unit=unit)
    assert set(rows["instance"]) == {0, 2}


@pytest.mark.parametrize("call", [tokentilt.explain, tokentilt.audit, tokentilt.reliance])
def test_a_model_that_cannot_read_most_texts_is_refused(bert, call):
    texts = ["a dull novel", *(CHINESE * count for count in range(1, 4))]
    with pytest.raises(tokentilt.InputError, match="cannot read 3 of 4"):
        call(bert[0], texts, tokenizer=bert[1])


def test_either_text_of_a_pair_must_be_readable():
    model, tokenizer = tiny.build("xlm-roberta")  # one unknown token stands for a whole run of characters
    with pytest.raises(tokentilt.InputError, match="cannot read"):
        tokentilt.explain(model, [("the soup was good", f"a {CHINESE}")], ["random"], tokenizer)


@pytest.mark.parametrize(
    "change", [{"text": [*chats.PASSAGES, CHINESE]}, {"reply": CHINESE}, {"question": CHINESE}]
)
def test_nothing_is_cited_where_a_passage_the_question_or_the_answer_is_unknown(change):
    model, tokenizer = chats.build("mistral")
    with pytest.raises(tokentilt.InputError, match="cannot read"):
        tokentilt.cite(model, [chats.CASE | change], tokenizer=tokenizer, prompt=chats.PROMPT, answer="reply")


@pytest.mark.parametrize("change", [{"prompt": f"{CHINESE} {{text}}"}, {"classes": ["好", "bad"]}])
def test_a_prompt_or_a_class_that_is_unknown_is_refused(change):
    model, tokenizer = chats.build("mistral")
    options = {"prompt": "{text} is", "classes": ["good", "bad"]} | change
    with pytest.raises(tokentilt.InputError, match=f"cannot read .* in `{next(iter(change))}`"):
        tokentilt.explain(model, ["a dull novel"], ["random"], tokenizer, **options)


def test_rare_words_do_not_make_a_text_unreadable_to_a_studys_bilstm():
    engine = Engine(classifier_backend(*tiny.build("bilstm")))
    (text,) = engine.read([Document.of("the zygote sesquipedalian")])
    assert text.tokens.count(engine.backend.encoder.tokenizer.unk_token) == 2 and engine.can_explain(text)
