"""Whole jobs, one in each file. These functions are the Python interface, and the commands call them."""
