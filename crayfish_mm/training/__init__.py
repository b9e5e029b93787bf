"""Training with Lightning, and the checkpoints it leaves."""
