"""`halo compare`: a base against a head."""
