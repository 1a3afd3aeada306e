"""Many runs, and old ones again: sweeps, resuming them, and repeating a run from its archive."""
