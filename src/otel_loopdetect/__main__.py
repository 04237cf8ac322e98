import sys

from otel_loopdetect.cli import main

sys.exit(main())
