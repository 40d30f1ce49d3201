"""`halo locate`: the dispatch or the phase at fault."""
