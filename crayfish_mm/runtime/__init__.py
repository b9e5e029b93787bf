"""Everything that a prediction needs except the network. Nothing here imports torch."""
