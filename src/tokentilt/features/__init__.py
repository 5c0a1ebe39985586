"""A document cut into the units that get scores, and the model inputs that masks over them give."""
