"""Fixtures, and the lab of SSH nodes."""
