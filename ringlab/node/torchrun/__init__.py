"""Makes a torchrun in the user's command start the run's planned ranks, and no world of its own."""
