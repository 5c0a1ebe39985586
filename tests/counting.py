"""A plug-in that logs each text it explains, and stalls on request."""

import os
import signal
import time
from typing import ClassVar

import tokentilt


class Counting(tokentilt.Method):
    def explain(self, engine, text, rng):
        with open(os.environ.get("COUNTING_LOG", os.devnull), "a") as log:
            print(text._features.document.instance, file=log)
        time.sleep(float(os.environ.get("COUNTING_SLEEP", 0)))
        return rng.random(len(text))


class Exact(Counting):
    """It says that it draws nothing at random."""

    sampling: ClassVar[bool] = False

    def explain(self, engine, text, rng):
        return super().explain(engine, text, rng) * 0 + text.ids


class Crashing(tokentilt.Method):
    """It ends its process as running out of memory would."""

    def explain(self, engine, text, rng):
        os.kill(os.getpid(), signal.SIGKILL)
