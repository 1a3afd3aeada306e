"""The controller: takes a plan through preflight, launch, watching and collection."""
