"""Deploys, EC2, data staging, containers and the doctor, through the real commands."""
