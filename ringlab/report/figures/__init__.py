"""The figures of a report. Only `orchestrate report` and `predict` pay for importing matplotlib."""
