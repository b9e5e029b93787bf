"""Scoring predictions against labels, at the size of the original images."""
