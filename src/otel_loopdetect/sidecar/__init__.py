"""`loopdetect serve`: an OTLP proxy that marks the spans of a loop as they pass."""
