"""From instances to animals: grouping, measuring and sexing. Nothing here imports torch."""
