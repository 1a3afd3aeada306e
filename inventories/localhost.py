"""This machine, for cluster=local."""

from ringlab.infra.inventory import hosts

nodes = hosts("local")
