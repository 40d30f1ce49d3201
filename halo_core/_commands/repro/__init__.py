"""`halo repro`: a folder that repeats a job without halo."""
