"""OTLP messages: reading spans from them, and writing our marks into them."""
