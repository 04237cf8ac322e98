"""Alongside Arize Phoenix. Needs arize-phoenix-otel, and PHOENIX_COLLECTOR_ENDPOINT set."""

import stuck_agent
from phoenix.otel import register

from otel_loopdetect import LoopDetectProcessor

provider = register(protocol="http/protobuf")
provider.add_span_processor(LoopDetectProcessor(), replace_default_processor=False)

stuck_agent.run()
