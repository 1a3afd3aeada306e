"""The run folder: its format, writing it and reading it. docs/archive.md describes the format."""
