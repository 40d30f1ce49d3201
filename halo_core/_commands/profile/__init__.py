"""`halo profile`: where a case's time goes."""
