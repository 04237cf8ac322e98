"""Steps, findings, settings and the engine. No I/O, clock or OpenTelemetry import."""
