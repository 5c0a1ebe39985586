"""Does batching make LIME agree less, as it does in Neely et al.? python scripts/lime_in_batches.py

It takes the first BiLSTM of studies/neely2021-bilstm.yaml, and changes one part of the protocol at a time.
One version of the authors' code hands captum a batch of texts, and numbers the features through the whole
batch. captum then fits each text on the features of all texts, nearly all of which do nothing to it.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from captum._utils.models.linear_model import SkLearnRidge
from captum.attr import Lime
from scipy.stats import kendalltau

import tokentilt
from tokentilt.models.loading import load_model, load_tokenizer

RIVALS = ("int_grad_x_input", "deeplift", "grad_shap", "attention")


def captum_lime(
    model: torch.nn.Module, ids: list[list[int]], targets: list[int], apart: bool
) -> list[np.ndarray]:
    """Of one padded batch. With `apart`, each text's tokens have other feature numbers than the others'."""
    padded = torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in ids], batch_first=True)
    embedded = model.get_input_embeddings()(padded).detach()  # type: ignore[operator]
    features = torch.arange(padded.numel()).view(padded.shape)
    features = features if apart else features[:1].expand(padded.shape)

    def probabilities(inputs: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        length = int(mask.sum(1).max())  # the model ignores its padding
        return model(inputs_embeds=inputs[:, :length], attention_mask=mask[:, :length]).logits.softmax(-1)

    scores = Lime(probabilities, SkLearnRidge()).attribute(
        embedded,
        baselines=torch.zeros_like(embedded),  # the pad token's embedding
        target=targets,
        additional_forward_args=(padded != 0,),
        feature_mask=features[..., None],
        n_samples=1000,
        perturbations_per_eval=100,
    )
    return [row[: len(own), 0].numpy() for row, own in zip(scores, ids, strict=True)]


def main(results: Path, batch: int) -> None:
    torch.manual_seed(0)
    folder = results / "models/sst2/bilstm/0"
    model, tokenizer = load_model(folder)[0].eval(), load_tokenizer(folder)
    rows = tokentilt.load(results).attributions.query("dataset == 'sst2' and seed == 0")
    chosen = np.random.default_rng(0).choice(rows["instance"].unique(), batch, replace=False)
    texts = [rows[rows["instance"] == instance] for instance in chosen]
    ours = [text[text["method"] == "lime"] for text in texts]
    ids = [tokenizer.convert_tokens_to_ids(text["token"].tolist()) for text in ours]
    targets = [int(text["target"].iloc[0]) for text in ours]

    protocols = {
        "tokentilt": [text["score"].to_numpy() for text in ours],
        "captum, one text at a time": [
            captum_lime(model, [own], [target], False)[0] for own, target in zip(ids, targets, strict=True)
        ],
        f"and in a padded batch of {batch}": captum_lime(model, ids, targets, False),
        "and numbered through the batch": captum_lime(model, ids, targets, True),
    }
    taus = {
        (protocol, rival): np.nanmean(
            [
                kendalltau(abs(own), text.loc[text["method"] == rival, "score"].abs()).statistic
                for own, text in zip(scores, texts, strict=True)
            ]
        )
        for protocol, scores in protocols.items()
        for rival in RIVALS
        if rival in set(rows["method"])
    }
    print(f"Kendall tau of LIME with each method, on {batch} texts of up to {max(map(len, ids))} tokens:")
    print(pd.Series(taus).unstack(sort=False).round(2).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="?", type=Path, default=Path("results/neely2021-bilstm"))
    parser.add_argument("--batch", type=int, default=64)
    with warnings.catch_warnings(action="ignore"):  # captum's own, on batches and on their numbering
        main(**vars(parser.parse_args()))
