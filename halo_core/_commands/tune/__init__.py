"""`halo tune`: the flags that make a case fastest."""
