"""ringlab runs distributed PyTorch training under a bandwidth cap and archives what it measured."""

__version__ = "0.1.0"
