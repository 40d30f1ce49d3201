"""The judge: right, wrong or "cannot tell". Nothing else compares numbers."""
