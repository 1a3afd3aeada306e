"""Provisioning: what the inventories and deploys build on, and what `up` and `down` do.

Only `connector`, `inventory`, `host` and `apt` import pyinfra, and they are loaded only in pyinfra's own process.
"""
