"""Labelled images: reading, checking, splitting, augmenting and drawing them."""
