"""The counterpart of `petastorm.transform`: the description of a function over frames of rows."""

from petaudio.integrations.petastorm.unischema import edit_field
from petaudio.transforms.spec import TransformSpec

__all__ = ["TransformSpec", "edit_field"]
