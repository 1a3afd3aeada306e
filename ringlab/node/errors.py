"""The one exception that node code raises on purpose."""


class NodeError(Exception):
    """Something that stops this node from doing its part. The text is written for the user."""
