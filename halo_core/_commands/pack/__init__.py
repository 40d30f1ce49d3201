"""`halo pack` and `halo collect`: jobs on a machine with no Python."""
