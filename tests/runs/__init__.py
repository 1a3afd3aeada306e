"""Tests that start real runs, on local namespaces and on real sshd nodes."""
