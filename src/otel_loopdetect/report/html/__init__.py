"""Findings as one self-contained HTML page."""

from otel_loopdetect.report.html.page import render

__all__ = ["render"]
