"""Steps in, findings out. No I/O, clock or OpenTelemetry import."""
