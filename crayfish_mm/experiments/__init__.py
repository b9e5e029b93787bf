"""What compares models for a paper: sweeps, reports and heat maps."""
