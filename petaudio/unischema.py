"""The counterpart of `petastorm.unischema`. Fields can be described, but Unischema stores are not supported."""

from petaudio.integrations.petastorm.unischema import Unischema, UnischemaField

__all__ = ["Unischema", "UnischemaField"]
