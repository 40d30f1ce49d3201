"""`halo triage`: all that changed between two toolchains, by cause."""
