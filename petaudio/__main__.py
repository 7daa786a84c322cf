"""`python -m petaudio`."""

import sys

from petaudio.cli.main import main

sys.exit(main())
