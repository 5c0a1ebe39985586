"""The memory of a model's answers, and the check of stored ones."""

import sqlite3
import time
from collections import Counter
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from reviews import WEIGHTS, counting, reviews

import tokentilt
from tokentilt.backends.function import Function
from tokentilt.backends.network.classifier import Classifier
from tokentilt.core.documents import Document
from tokentilt.engine import cache, core, evaluator
from tokentilt.engine.core import Engine
from tokentilt.run.recheck import recheck

TEXTS = [Document.of(text) for text in reviews(600, seed=0)[0]]


@pytest.fixture(scope="module")
def engine(bert):
    backend = Classifier(*bert)
    backend.batch_tokens = 40
    return Engine(backend)


@given(st.lists(st.lists(st.booleans(), min_size=4, max_size=4), min_size=1, max_size=9), st.booleans())
def test_whatever_was_asked_before_each_row_gets_the_plain_models_logits(bert, engine, rows, deletes):
    (text,) = engine.encode([Document.of("dull soup", "not bad")])
    keep = np.ones((len(rows), len(text)), dtype=bool)
    keep[:, ~text.special] = rows
    (logits,) = engine.logits([engine.mask(text, keep, "delete" if deletes else "mask")])
    for kept, row in zip(keep, logits, strict=True):
        places = kept if deletes else np.ones_like(kept)
        ids, types = np.where(kept, text.ids, bert[1].mask_token_id)[places], text.type_ids[places]
        with torch.no_grad():
            plain = bert[0](
                input_ids=torch.tensor(ids)[None], token_type_ids=torch.tensor(types)[None]
            ).logits
        np.testing.assert_allclose(row, plain[0], atol=1e-4)


@given(st.lists(st.text('ab .,\n好"\\', max_size=12), min_size=1, max_size=2))
def test_an_input_that_is_read_back_is_the_same_input(engine, segments):
    for one in (engine, Engine(Function(counting({}), ["bad", "good"]))):
        (stored,) = one.whole_inputs([Document.of(*segments)])
        assert one.backend.to_bytes(one.backend.from_bytes(stored)) == stored


def test_an_audit_tokenises_each_text_once_and_asks_each_input_once(monkeypatch):
    asked, encoded, encode = [], [], Function.tokenize
    monkeypatch.setattr(
        Function, "tokenize", lambda task, texts: encoded.extend(texts) or encode(task, texts)
    )
    texts, labels = reviews(12, seed=0)
    tokentilt.audit(
        lambda strings: asked.extend(strings) or counting(WEIGHTS)(strings),
        texts,
        ["occlusion", "lime", "quick_shap"],
        labels=labels,
        instances=12,
        analysis={"resamples": 100},
    )
    segments = [text.segments[0] for text in encoded]
    assert len(segments) == len(set(segments)) and set(texts) <= set(segments)
    repeats = Counter(asked) - Counter(set(asked))  # eight texts are asked twice more, to measure the noise
    assert set(repeats) <= set(texts) and list(repeats.values()) == [2] * 8


@pytest.mark.parametrize("on_disk", [False, True])
def test_the_memory_stays_within_its_size_and_forgets_the_oldest(monkeypatch, tmp_path, on_disk):
    monkeypatch.setattr(cache, "MOST_BYTES", 200_000)
    kept, inputs = (
        cache.OutputCache(tmp_path / "answers" if on_disk else None),
        [b"%d" % n for n in range(20_000)],
    )
    for start in range(0, len(inputs), 200):
        kept.keep(inputs[start : start + 200], np.zeros((200, 2)), 1)
    assert 500 < len(kept) < 200_000 / 40
    assert len(kept.recall(map(cache.key_of, inputs[-len(kept) :]))) == len(kept)
    assert not on_disk or (tmp_path / "answers").stat().st_size < 250_000


def filled(file, count=300, **options):
    """A memory in which the answer to the input b"7" is [7, -7]."""
    kept = cache.OutputCache(file, **options)
    for start in range(0, count, 100):
        numbers = np.arange(start, start + 100)
        kept.keep([b"%d" % number for number in numbers], np.stack([numbers, -numbers], 1) / 1, 1)
    return kept


def right_answers(kept, count=300):
    """How many of those answers it recalls. It may recall no wrong one."""
    numbers = {cache.key_of(b"%d" % number): number for number in range(count)}
    recalled = kept.recall(numbers)
    for key, answer in recalled.items():
        assert np.frombuffer(answer.value).tolist() == [numbers[key], -numbers[key]]
    return len(recalled)


def test_paid_answers_are_never_forgotten(monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "MOST_BYTES", 30_000)
    assert right_answers(filled(tmp_path / "answers", 3000, keeps_all=True), 3000) == 3000


def test_no_flipped_bit_gives_a_wrong_answer_or_a_raw_error(tmp_path):
    file = tmp_path / "answers"
    filled(file).close()
    sound = file.read_bytes()
    rng = np.random.default_rng(0)
    of_header_and_schema = [*range(16, 112, 3), *range(3700, 4096, 13)]
    for place in [*of_header_and_schema, *rng.choice(len(sound), 40)]:
        flipped = bytearray(sound)
        flipped[place] ^= 1 << rng.integers(8)
        file.write_bytes(flipped)
        with closing(cache.OutputCache(file)) as kept:
            right_answers(kept)
        with closing(filled(file)) as kept:
            assert right_answers(kept) == 300


@pytest.mark.parametrize("in_mid_run", [False, True])
@pytest.mark.parametrize("damage", ["a bit", "a page", "the end"])
def test_damage_costs_only_the_answers_that_it_hit(tmp_path, capsys, damage, in_mid_run):
    file = tmp_path / "answers"
    kept = filled(file, 3000)
    content = bytearray(file.read_bytes())
    place = content.index(np.array([1500.0, -1500.0]).tobytes())
    if damage == "a bit":
        content[place + 6] ^= 1
    elif damage == "a page":
        start = place - place % 4096
        content[start : start + 4096] = bytes(4096)
    else:
        del content[-4096:]
    content[27] ^= 1  # SQLite's count of changes, so that it reads the pages again
    content[95] ^= 1
    file.write_bytes(content)
    if not in_mid_run:
        kept.close()
        kept = cache.OutputCache(file)
    assert (2999 if damage == "a bit" else 2800) <= right_answers(kept, 3000) <= 3000 - (damage != "the end")
    assert kept.was_damaged and f"{file} is damaged" in capsys.readouterr().err


def test_scores_are_the_same_however_little_is_remembered(monkeypatch):
    def explain():
        texts = [text.segments[0] for text in TEXTS[:20]]
        return tokentilt.explain(counting(WEIGHTS), texts, ["lime", "partition_shap"])["score"]

    expected = explain()
    monkeypatch.setattr(cache, "MOST_BYTES", 30_000)
    monkeypatch.setattr(core, "_MOST_TOKENS", 10)
    assert explain().equals(expected)


def test_a_methods_seconds_include_those_that_other_methods_answers_spared_it(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(
        evaluator, "time", SimpleNamespace(perf_counter=lambda: now[0], monotonic=time.monotonic)
    )

    def slow(texts):  # a second for each text
        now[0] += len(texts)
        return counting(WEIGHTS)(texts)

    methods = {name: {"method": "occlusion"} for name in ("first", "second")}
    records = tokentilt.explain(slow, ["a b c d"], methods).attrs["tokentilt"]["methods"]
    assert [record["seconds_per_text"] for record in records.values()] == [5, 5] and now == [5]


class Scribbling(tokentilt.Method):
    def explain(self, engine, text, rng):
        text.ids[:] = 0
        return np.zeros(len(text))


def test_a_plug_in_that_writes_to_its_text_harms_no_other_method(bert):
    after, alone = (
        tokentilt.explain(bert[0], tiny.TEXTS[:1], methods, bert[1])
        for methods in ([Scribbling, "occlusion"], ["occlusion"])
    )
    tiny.assert_close(tiny.scores(after, "occlusion"), tiny.scores(alone))


NOISES = {
    "even": lambda rng, good: good + rng.normal(0, 0.001, len(good)),
    "on the logit": lambda rng, good: good + good * (1 - good) * rng.normal(0, 0.02, len(good)),
    "rounded": lambda rng, good: (good + rng.normal(0, 0.001, len(good))).round(3),
}


@pytest.mark.slow
@pytest.mark.parametrize("noise", NOISES)
def test_noise_is_seldom_taken_for_a_change_and_a_changed_word_seldom_for_noise(noise):
    rng = np.random.default_rng(0)

    def engine_with(weights):
        def predict(texts):
            good = NOISES[noise](rng, 0.05 + 0.9 * counting(weights)(texts)[:, 1])
            return np.stack([1 - good, good], 1)

        return Engine(Function(predict, ["bad", "good"]))

    alarms = np.zeros(2)
    for _ in range(40):
        before = engine_with(WEIGHTS)
        before.predict(before.encode(TEXTS))
        after = [engine_with(weights) for weights in (WEIGHTS, WEIGHTS | {"w0x": 1})]
        alarms += [recheck(one, TEXTS[:3], before.cache)[1] > 0 for one in after]
    assert alarms[0] <= 1 and alarms[1] == 40


def test_the_ids_that_a_release_stored_as_logits_are_a_generation_again(tmp_path):
    ids, logits = np.array([5, 0, 31999]), np.array([0.0, -2.5])
    with closing(sqlite3.connect(tmp_path / "answers")) as released, released:
        released.execute(
            "CREATE TABLE answers (key BLOB, logits BLOB, seconds REAL, input BLOB, cited INTEGER)"
        )
        rows = [
            (cache.key_of(b"prompt", b"generated"), ids.tobytes()),
            (cache.key_of(b"a"), logits.tobytes()),
        ]
        released.executemany("INSERT INTO answers VALUES (?, ?, 0.0, NULL, 0)", rows)
    kept = cache.OutputCache(tmp_path / "answers")
    assert kept.generations([b"prompt"], lambda missing: [[1] for _ in missing]) == [ids.tolist()]
    assert kept.recall([cache.key_of(b"a")])[cache.key_of(b"a")].output.tolist() == logits.tolist()
