"""Edits of a dataset, each of which makes one new version: update, delete, restore and compact."""
