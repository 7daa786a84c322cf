"""Nothing in this folder is ever changed, so the private modules that it imports are given under their old names."""

import sys
import types

from petaudio.inspection import report
from petaudio.transforms.steps.base import BuiltinStep

sys.modules["petaudio.report.report"] = report
sys.modules["petaudio.transforms.step"] = types.SimpleNamespace(Step=BuiltinStep)
