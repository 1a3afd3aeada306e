# Nodes are the machines in `hosts`, named as `ssh` names them.
kind: ssh
hardware: auto
hosts: []
