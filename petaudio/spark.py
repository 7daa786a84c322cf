"""The counterpart of `petastorm.spark`: the converter from a DataFrame to loaders."""

from petaudio.integrations.petastorm.converter import SparkDatasetConverter, make_spark_converter

__all__ = ["SparkDatasetConverter", "make_spark_converter"]
