"""Turning the numbers that `Piece.uniform` draws into a step's choices."""

import numpy as np

from petaudio.transforms.piece import Piece


def between(draws: np.ndarray, least: float, most: float) -> np.ndarray:
    return least + (most - least) * draws


def whole_numbers(draws: np.ndarray, counts: np.ndarray | int) -> np.ndarray:
    """Choose for each draw one of so many numbers from 0 on."""
    return (draws * counts).astype(np.int64)


def is_chosen(piece: Piece, draws: np.ndarray, probability: float, when_largest: bool) -> np.ndarray:
    """Choose the rows to change. For a piece that is measured, `when_largest` says if a changed row is the larger."""
    return np.full(len(draws), when_largest) if piece.draws.largest else draws < probability
