"""The only place that knows IREE's tools, flags and output formats."""
