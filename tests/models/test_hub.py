"""Downloads through the real client, from a mirror that lists nothing."""

import errno
import hashlib
import json
import shutil

import huggingface_hub
import pytest
import tiny
import transformers as hf
from huggingface_hub import constants
from mock_hub import NAME, mirrored

import tokentilt
from tokentilt import InputError
from tokentilt.config.request import ModelRequest
from tokentilt.core.documents import Document
from tokentilt.models import checkpoints, placement
from tokentilt.run.loading import open_model

COMMITS = {"main": "a" * 40, "v1": "b" * 40}
UNREAD = ("pytorch_model.bin", "modeling.py", "consolidated.safetensors", "trainer_state.json")


@pytest.fixture
def mirror(monkeypatch, tmp_path):
    with mirrored(monkeypatch, tmp_path, COMMITS) as server:
        server.main, (model, tokenizer) = server.folder / COMMITS["main"], tiny.build("bert")
        model.save_pretrained(server.main, max_shard_size="40KB")
        tokenizer.save_pretrained(server.main)
        server.needed = names(server.main)
        for file in UNREAD:
            (server.main / file).write_text("{}")
        yield server


def names(folder):
    return {file.name for file in folder.iterdir()}


def probability(model, tokenizer=None):
    return tokentilt.explain(model, tiny.TEXTS[:1], ["random"], tokenizer)["probability"][0]


def test_a_model_arrives_without_pickles_code_or_second_copies(mirror):
    folder = checkpoints.fetch(NAME)
    assert folder.name == COMMITS["main"] and names(folder) == mirror.needed
    assert "model.safetensors.index.json" in mirror.needed
    assert probability(NAME) == probability(str(mirror.main))


@pytest.mark.parametrize("is_sharded", [True, False])
def test_a_model_that_cannot_fit_is_refused_before_its_weights_are_downloaded(
    mirror, monkeypatch, is_sharded
):
    if not is_sharded:
        for file in mirror.main.glob("model*safetensors*"):
            file.unlink()
        tiny.build("bert")[0].save_pretrained(mirror.main)
    monkeypatch.setattr(placement, "room", lambda device: {"cpu": 1000})
    with pytest.raises(InputError, match=r"some/model needs .* GB for its weights.*behind a server"):
        probability(NAME)
    assert "config.json" in mirror.sent
    assert not [file for file in mirror.sent if file.endswith(".safetensors")]


def test_weights_from_the_hub_are_known_by_their_files_own_digests(mirror, monkeypatch, tmp_path):
    def digest(model, **options):
        rows = tokentilt.explain(model, tiny.TEXTS[:1], ["random"], **options)
        return rows.attrs["tokentilt"]["record"]["weights"]

    with monkeypatch.context() as patch:
        patch.setattr(hashlib, "file_digest", None)
        from_hub = digest(NAME, work_folder=tmp_path / "work")
    assert from_hub.startswith("files-") and digest(mirror.main) is None
    from_tensors = digest(mirror.main, work_folder=tmp_path / "other")
    # An audit's digest of either kind is recognised, by name and in a folder.
    for model in (NAME, mirror.main):
        loaded = open_model(ModelRequest(model=model), [Document.of("a good film")])
        assert [loaded.weights_digest_like(one) for one in (from_hub, from_tensors)] == [
            from_hub,
            from_tensors,
        ]


def test_a_tokenizer_gets_whichever_files_its_class_names(mirror):
    (mirror.main / "tokenizer.json").unlink()
    (mirror.main / "tokenizer_config.json").write_text('{"tokenizer_class": "PhobertTokenizer"}')
    (mirror.main / "vocab.txt").write_text("soup 1\n")
    (mirror.main / "bpe.codes").write_text("s o 1\n")
    assert {"vocab.txt", "bpe.codes"} <= names(checkpoints.fetch(NAME))


def test_trusted_code_arrives_with_what_it_imports(mirror, monkeypatch, tmp_path):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    config = json.loads((mirror.main / "config.json").read_text())
    config["auto_map"] = {"AutoModelForSequenceClassification": "modeling.Mine"}
    (mirror.main / "config.json").write_text(json.dumps(config))
    (mirror.main / "modeling.py").write_text("from .parts import Mine\n")
    (mirror.main / "parts.py").write_text("Mine = None\n")
    assert {"modeling.py", "parts.py"} <= names(checkpoints.fetch(NAME, trust_remote_code=True))


def test_the_weights_follow_a_tokenizer_that_was_fetched_alone(mirror):
    assert not list(checkpoints.fetch_tokenizer(NAME).glob("*.safetensors"))
    assert names(checkpoints.fetch(NAME)) == mirror.needed


def test_the_chat_template_arrives_in_a_cache_that_has_the_other_files(mirror):
    (mirror.main / "chat_template.jinja").write_text("{{ messages }}")
    (checkpoints.fetch(NAME) / "chat_template.jinja").unlink()
    assert "chat_template.jinja" in names(checkpoints.fetch(NAME))


def test_a_cached_model_needs_no_hub_and_no_token(mirror, monkeypatch):
    folder = checkpoints.fetch(NAME)
    shutil.rmtree(folder.parents[1] / ".no_exist")  # as in a cache that another program filled
    for status in (400, 401):
        mirror.refused["all"] = status
        assert checkpoints.fetch(NAME) == folder
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert checkpoints.fetch(NAME) == folder


@pytest.mark.parametrize("part", ["model-00002*", "tokenizer.json"])
def test_a_download_that_was_cut_off_is_no_model_and_goes_on_later(mirror, part):
    mirror.refused[next(mirror.main.glob(part)).name] = 400
    with pytest.raises(InputError, match="did not supply it"):
        checkpoints.fetch(NAME)
    mirror.refused.clear()
    assert names(checkpoints.fetch(NAME)) == mirror.needed


def test_a_full_disk_is_called_that(mirror, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", full)
    with pytest.raises(InputError, match=r"^(?!.*spelling).*(full|space|room)"):
        checkpoints.fetch(NAME)


@pytest.mark.parametrize("name", ["some/other", "./no/such/folder"])
def test_an_unknown_name_is_refused(mirror, name):
    with pytest.raises(InputError, match="is no folder, and the Hugging Face Hub did not supply it"):
        checkpoints.fetch(name)


@pytest.mark.parametrize("elsewhere", [{"revision": "v1"}, {"subfolder": "best"}])
def test_a_loaded_models_tokenizer_is_never_guessed(mirror, elsewhere):
    for folder in (mirror.folder / COMMITS["v1"], mirror.main / "best"):
        tiny.save(folder)
    model = hf.AutoModelForSequenceClassification.from_pretrained(checkpoints.fetch(NAME))
    model.name_or_path = NAME  # transformers would need a listing for the shards
    assert probability(model) == probability(str(mirror.main))
    with pytest.raises(InputError, match="its tokenizer is unknown"):
        probability(hf.AutoModelForSequenceClassification.from_pretrained(NAME, **elsewhere))
