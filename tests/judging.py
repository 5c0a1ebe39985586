"""Pairs of texts that state their own quality, and simulated judges of them."""


def pairs_of(count, rng, longer_is_better=0.5):
    """Each text states its own quality. The label is the better one's place."""
    qualities, pairs = rng.permutation(1000)[: 2 * count].reshape(count, 2), []
    for own in qualities:
        longer = own.argmax() if rng.random() < longer_is_better else own.argmin()
        pairs.append(
            tuple(f"{value}" + " words" * (1 + 3 * (place == longer)) for place, value in enumerate(own))
        )
    return pairs, qualities.argmax(1)


def gap(pair):
    first, second = (int(text.split()[0]) if text[:1].isdigit() else 500 for text in pair)
    return (first - second) / 200


def as_model(for_first):
    return lambda pairs: [[(p := float(for_first(pair))), 1 - p] for pair in pairs]
