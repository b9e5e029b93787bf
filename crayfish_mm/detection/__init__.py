"""From a picture to a network's input, and from its outputs to instances. Nothing here imports torch."""
