"""Translating MMDetection's configs into ours. docs/mmdetection.md has the table.

Every function here takes plain values and returns our settings by dotted key.
"""
