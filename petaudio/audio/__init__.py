"""Probing, decoding, resampling, synthesis and spectra: arrays in, arrays out."""
