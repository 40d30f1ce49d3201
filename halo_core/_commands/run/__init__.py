"""`halo fetch`, `compile`, `check` and `bench`, which differ in how far they take a job."""
