"""Works out what happened in a run, from its archive alone."""
