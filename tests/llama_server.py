"""A real llama.cpp server on loopback, which runs a Llama checkpoint in float32."""

import json
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from urllib.request import urlopen

import gguf
import pytest

# GGUF's name for each size, and the config's.
SIZES = {
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "block_count": "num_hidden_layers",
    "head_count": "num_attention_heads",
    "head_count_kv": "num_key_value_heads",
    "layer_norm_rms_eps": "rms_norm_eps",
}


def write_vocabulary(file, tokenizer):
    pieces = json.loads(tokenizer.backend_tokenizer.to_str())["model"]
    tokens, markers = sorted(pieces["vocab"], key=pieces["vocab"].get), set(tokenizer.get_added_vocab())
    file.add_token_list(tokens)
    file.add_token_types([gguf.TokenType["CONTROL" if token in markers else "NORMAL"] for token in tokens])
    file.add_token_merges([f"{left} {right}" for left, right in pieces["merges"]])
    stated = {"tokenizer_model": "gpt2", "tokenizer_pre": "smollm", "add_bos_token": False}
    for name in ("bos_token_id", "eos_token_id", "chat_template"):
        stated[name] = getattr(tokenizer, name)
    for name, value in stated.items():
        getattr(file, f"add_{name}")(value)


def write_gguf(path, model, tokenizer):
    config, file = model.config, gguf.GGUFWriter(path, "llama")
    for name, key in SIZES.items():
        getattr(file, f"add_{name}")(getattr(config, key))
    file.add_rope_freq_base(config.rope_parameters["rope_theta"])
    write_vocabulary(file, tokenizer)
    renamed = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        layer, weight = name.removesuffix(".weight"), parameter.detach().numpy()
        if layer.endswith(("q_proj", "k_proj")):  # the two rows that rotate together become neighbours
            by_half = weight.reshape(-1, 2, config.head_dim // 2, weight.shape[1])
            weight = by_half.swapaxes(1, 2).reshape(weight.shape)
        file.add_tensor(f"{renamed[layer]}.weight", weight)
    for write in (
        file.write_header_to_file,
        file.write_kv_data_to_file,
        file.write_tensors_to_file,
        file.close,
    ):
        write()


@contextmanager
def served(folder, model, tokenizer):
    """Its address."""
    if not shutil.which("llama-server"):
        pytest.skip("install llama.cpp")
    write_gguf(folder / "model.gguf", model, tokenizer)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["llama-server", "-m", folder / "model.gguf", "--host", "127.0.0.1", "--port", str(port)]
    with (folder / "server.log").open("w") as log:
        process = subprocess.Popen([*command, "--threads", "1", "--ctx-size", "2048"], stdout=log, stderr=log)
    try:
        while True:
            assert process.poll() is None, (folder / "server.log").read_text()[-2000:]
            with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/health", timeout=10):
                break
            time.sleep(0.3)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        process.kill()
        process.wait()
