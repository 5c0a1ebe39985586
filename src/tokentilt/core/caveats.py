"""The codes for what makes an answer a poor thing to explain, as the column `caveat` holds them."""

UNFINISHED = "unfinished"  # generation stopped at its limit
UNLIKELY = "unlikely"  # the model itself would hardly write it
UNLIKELY_BELOW = 0.1  # the geometric mean of the probabilities of its tokens
UNSURE = "unsure"  # an extractive reader hardly chooses this span, though it is the likeliest
UNSURE_BELOW = 0.01  # the span's probability
