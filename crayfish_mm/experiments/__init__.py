"""Whole jobs: a training run, a test, the demo, and the figures and counts that report them."""
