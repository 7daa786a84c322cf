"""Nothing in this folder is ever changed, so the private modules that it imports are given under their old names."""

import sys

from petaudio.inspection import report

sys.modules["petaudio.report.report"] = report
