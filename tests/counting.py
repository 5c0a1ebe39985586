"""A plug-in that logs each text it explains, and fails or stalls on request."""

import os
import time

import tokentilt


class Counting(tokentilt.Method):
    def explain(self, engine, text, rng):
        if os.environ.get("COUNTING_FAILS"):
            raise RuntimeError("asked to fail")
        with open(os.environ.get("COUNTING_LOG", os.devnull), "a") as log:
            print(text.source.instance, file=log)
        time.sleep(float(os.environ.get("COUNTING_SLEEP", 0)))
        return rng.random(len(text))
