"""The figures of docs/validation.md by name, in the order of the page."""

from validation import advice, bias, findings, judges, kills, reliance, seeds, starting

FIGURES = {
    "faults": findings.FAULTS,
    "readers": findings.READERS,
    "leaked-words": findings.LEAKED_WORDS,
    "judges": judges.JUDGES,
    "audits-by-token": advice.BY_TOKEN,
    "audits-by-sentence": advice.BY_SENTENCE,
    "provisional": advice.PROVISIONAL,
    "cheaper": starting.CHEAPER,
    "faulty-greedy": starting.FAULTY,
    "seeds": seeds.BLAME,
    "search": reliance.SEARCH,
    "gate": reliance.GATE,
    "kills": kills.KILLS,
    "false-alarms": bias.FALSE_ALARMS,
    "power": bias.POWER,
    "intervals": bias.INTERVALS,
}
NEED_DOWNLOADS = ("audits-by-token", "audits-by-sentence")  # of three tokenizers
