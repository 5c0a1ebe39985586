"""What a reader calls a result's datasets and models. The tables keep their own names."""

from tokentilt.store.metadata import Metadata

_UNNAMED = "data"  # an audit's texts, and rows that have no dataset column


def dataset_title(metadata: Metadata, dataset: str) -> str:
    """Return a dataset's own name, or that of its file where it has none."""
    source = metadata.roles.source_of(dataset)
    if metadata.is_study or source != _UNNAMED:
        return dataset
    title = metadata.file or "your texts"
    return title if source == dataset else f"{title}, shuffled"


def run_title(metadata: Metadata, dataset: str, model: str) -> str:
    """Return the title of one model on one dataset, such as "my-model on reviews.csv"."""
    return f"{metadata.titles.get(model, model)} on {dataset_title(metadata, dataset)}"
