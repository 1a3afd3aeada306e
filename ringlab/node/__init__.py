"""What travels to the nodes.

It runs there as the package `ringlab_node`, on Python 3.9 or later, so it uses relative imports and the
standard library alone. Only the probe touches torch, and only once the script has imported it.
"""
