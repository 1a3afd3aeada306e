"""Traces of gradient traffic: their format, where they come from, and the step that stands for one."""
