"""The keyword arguments of the public functions, so that an editor can complete and check them.

Written by scripts/keywords.py. Change the schema, and run that.
"""

from typing import Any, Literal, TypedDict


class ModelKeywords(TypedDict, total=False):
    max_length: int | None
    """Cut texts to this many tokens, with any prompt. Default: the model's own limit."""
    classes: list[str] | None
    """Your names for the model's outputs, in order; or the answers to a prompt, or a hypothesis's labels."""
    score: bool
    """Explain the output as it is, such as a reranker's, and not as a probability."""
    fixed: Literal["first", "second"] | None
    """The text of each pair that is not explained, such as a reranker's query."""
    outcome: Any | None
    """What counts in a whole reply: a regular expression, `json:KEY`, `tool:NAME`, or a Python function."""
    turn: int | None
    """Of a conversation: the assistant's message, from 0. Default: the first with `outcome`, or the last."""
    samples: int | None
    """With `outcome`, the most replies to one input. Default: 10, or 1 if the model does not sample."""
    prompt: str | None
    """The prompt, with `{text}`, perhaps `{text_pair}`, and any slots that a text's other columns fill."""
    chat_template: bool
    """Put the prompt in the tokenizer's chat template, if it has one."""
    system: str | None
    """A system message for the chat template."""
    chat_date: str
    """The date that a chat template writes in place of today's, so that scores do not change at midnight."""
    generate: bool
    """Explain the model's own greedy answer to the prompt."""
    max_new_tokens: int | None
    """The most tokens of a reply. Default: 128, or no limit where `outcome` reads a server's."""
    thinking: bool
    """Let a local model think before its reply, if its chat template does by default."""
    answer: str | None
    """The column or key that holds each text's answer, to explain that in place of a generated one."""
    support: str | None
    """The column or key that marks what supports each answer: quotes, or numbers of passages from 0."""
    hypothesis: str | None
    """For an NLI model: the hypothesis, with `{label}`."""
    multi_label: bool
    """Judge each class on its own, by a sigmoid."""
    task: Literal["similarity"] | None
    """`similarity` explains the cosine of each pair, under a sentence-transformers model."""
    rival: str | None
    """For a similarity: the column or key of another passage, whose cosine is subtracted."""
    revision: str | None
    """A commit, tag or branch of a model on the Hub."""
    base_revision: str | None
    """The same for the base model of an adapter. Default: the adapter's own setting."""
    trust_remote_code: bool
    """Run code that comes with the checkpoint."""
    allow_pickle: bool
    """Load weights from a pickle, which can run code, where there are no safetensors."""
    unit: Literal["token", "word", "sentence", "paragraph", "passage"] | None
    """What gets a score. Default: `token`, or `sentence` with `windows`. `passage` is for lists."""
    windows: Literal["mean", "max"] | None
    """Read long texts in windows of whole units, and take the mean or the largest of their outputs."""
    foil: str | None
    """Explain the log-odds of the target against this class, or against the `runner-up`."""
    base_url: str | None
    """The address of the server of `openai:NAME`, such as `http://localhost:8080/v1`."""
    api_key_env: str | None
    """The environment variable that holds that server's key. Without it, only OpenAI's own gets a key."""
    max_requests: int | None
    """The most requests, with retries and resumed runs. Beyond loopback, work of over 2,000 needs it."""
    concurrency: int
    """Requests that run side by side."""
    timeout: float
    """Seconds after which a request is given up, and sent again."""
    max_retries: int
    """How often a failed request is sent again."""
    top_logprobs: int
    """How many of the likeliest first tokens are asked for. Most servers allow 20, and some only 5."""
    request: dict[str, Any]
    """More keys for the body of each request, such as `{"temperature": 0}`. Results store them."""
    allow_untrained: bool
    """Explain a classifier whose head was never trained. A study always allows that."""
    device: str | None
    """`cpu` or `cuda`. Default: a loaded model's own, and otherwise CUDA where there is one."""
    precision: Literal["float32", "tf32", "bfloat16"] | None
    """Default: a loaded language model's own, and that of any model over 1B weights; otherwise `float32`.
`tf32` (CUDA only) and `bfloat16` are faster than `float32`, and move scores."""
    batch_tokens: int | None
    """Tokens in a batch. It changes speed and memory, and no score."""


class AnalysisKeywords(TypedDict, total=False):
    baseline: Literal["texts", "uniform"]
    """What Bias-agg is measured against: a random ranking of these texts, or equal shares."""
    ranks: list[tuple[int, int]]
    """Further ranges of ranks, such as `[[2, 5]]`. Each gets the tables and figures of the top token."""
    bins: int
    """Bins of relative position, where texts differ in length or have over 64 tokens."""
    absolute: bool
    """Rank by absolute score."""
    special: bool
    """Count boundary tokens."""
    by_word: Literal["sum", "mean", "max"] | None
    """Pool the tokens of each word by this rule before bias and agreement are measured."""
    resamples: int
    """Draws behind each chance level, p-value and interval."""
    faithfulness: dict[str, Any]
    """The deletion tests."""
    reference: int | None
    """The most texts of a study that get the model's Shapley values. Default: `faithfulness.instances`."""
    sanity: int
    """Texts that are explained again for another class, and with random weights. An audit takes 4."""
    skew_margin: float
    """The smallest position bias that counts against a method or a model, as a share of the top tokens."""
