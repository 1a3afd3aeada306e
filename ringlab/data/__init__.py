"""Data sets, from the controller's side: looking at them on nodes, and staging them there."""
