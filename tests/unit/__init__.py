"""Tests that start no run."""
