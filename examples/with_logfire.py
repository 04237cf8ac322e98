"""Alongside Logfire. Needs logfire, and LOGFIRE_TOKEN set."""

import logfire
import stuck_agent

from otel_loopdetect import LoopDetectProcessor

logfire.configure(additional_span_processors=[LoopDetectProcessor()])

stuck_agent.run()
