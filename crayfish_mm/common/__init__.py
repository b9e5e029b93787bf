"""Errors, files and images, which every other folder uses. Nothing here imports torch."""
