"""`craft bench`: our code beside its baselines, timed in one run."""
