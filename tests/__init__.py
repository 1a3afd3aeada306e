"""Tests: `unit` needs no cluster, and `runs` starts real ones."""
