"""What a reader calls a result's datasets and models. The tables keep their own names."""

from tokentilt.store.metadata import Metadata

_UNNAMED = "data"  # an audit's texts, and rows that have no dataset column


def dataset_title(metadata: Metadata, dataset: str) -> str:
    """Return the name to show for a dataset: its own, or that of its file where it has none.

    An unnamed dataset without a file is "your texts". Its shuffled control gets ", shuffled" added.
    """
    source = metadata.roles.source_of(dataset)
    if metadata.is_study or source != _UNNAMED:
        return dataset
    title = metadata.file or "your texts"
    return title if source == dataset else f"{title}, shuffled"


def run_title(metadata: Metadata, dataset: str, model: str) -> str:
    """Return the title of one model on one dataset, such as "my-model on reviews.csv"."""
    return f"{metadata.titles.get(model, model)} on {dataset_title(metadata, dataset)}"
