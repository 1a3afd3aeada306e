"""What ranks run. These travel to the nodes on their own, and also work under torchrun."""
