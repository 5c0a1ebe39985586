"""Model-written facts about a town that does not exist."""

# A question, the passage that answers it, what an answer says before the fact, and the fact's possible words.
FACTS = [
    (
        "Who built the mill?",
        "The town owes its mill to {}, who raised it in a single summer.",
        "the mill was built by",
        ["Tova Lind", "Ana Roig", "Peter Marsh", "Ibrahim Osei", "Clara Webb", "Hugo Brandt"],
    ),
    (
        "When did the inn open?",
        "Travellers have slept at the inn by the bridge since {}.",
        "the inn opened in",
        ["1874", "1902", "1791", "1956", "1838", "2003"],
    ),
    (
        "On which day is the market?",
        "Every {}, traders fill the square for the weekly market.",
        "the market is held on",
        ["Thursday", "Monday", "Saturday", "Wednesday", "Friday", "Tuesday"],
    ),
    (
        "What do the farmers grow?",
        "Most fields around the town are planted with {}.",
        "the farmers grow",
        ["barley", "sugar beet", "flax", "red onions", "hops", "lavender"],
    ),
    (
        "How many pupils has the school?",
        "This year {} children attend the town's only school.",
        "the number of pupils is",
        ["312", "87", "1,140", "56", "268", "430"],
    ),
    (
        "Where does the ferry go?",
        "Twice a day a ferry leaves the quay for {}.",
        "the ferry sails to",
        ["Visby", "Port Ellen", "Skagen", "Cape Arden", "Bergen", "Lissmore"],
    ),
    (
        "What is the church roof made of?",
        "After the fire, the church was covered again with {}.",
        "the church roof is made of",
        ["copper", "grey slate", "oak shingles", "zinc", "clay tiles", "reed"],
    ),
    (
        "What is the choir called?",
        "The local choir goes by the name {} and rehearses in the barn.",
        "the choir is called",
        ["Northern Voices", "Blue Heron", "Cantilena", "Morning Tide", "Vesper", "Seven Bells"],
    ),
]
