"""Padding, cutting and joining pytrees whose first axes run over lanes."""

from typing import Any

import jax
import numpy as np


def pad_lanes(items: np.ndarray, width: int) -> np.ndarray:
    """Repeat the last item until there are ``width``."""
    return np.concatenate([items, np.repeat(items[-1:], width - len(items), 0)])


def select[Tree](tree: Tree, index: Any) -> Tree:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def concatenate[Tree](trees: list[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *trees)
