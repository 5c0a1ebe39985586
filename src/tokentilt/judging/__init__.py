"""`judge`: the tests of a judge alone, with no attribution method."""
