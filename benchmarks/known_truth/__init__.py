"""The bench of models whose true explanation is known, on which the rule behind the advice is tested."""
