"""Sources in, upright timestamped frames out."""
