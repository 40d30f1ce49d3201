"""`halo bisect`: the toolchain in which a case changed."""
