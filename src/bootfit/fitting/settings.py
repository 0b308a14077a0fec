"""A model's starts, bounds, fixed values, priors and pivot: checked, and spread over a batch."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from bootfit.errors import InputError
from bootfit.inputs.columns import read_column
from bootfit.inputs.dataset import Dataset
from bootfit.models.base import Model


def pairs(argument: str, given: Any, example: str) -> dict[str, tuple[Any, Any]] | None:
    """Bounds or priors as a dict of tuples."""
    if given is not None and not isinstance(given, Mapping):
        raise InputError(f'give {argument} by name, as in {{"tau": {example}}}')
    for name, pair in (given or {}).items():
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputError(f"{argument}[{name!r}] must be a pair such as {example}; got {pair!r}")
    return {name: tuple(pair) for name, pair in given.items()} if given else None


def for_each_member(model: Model, batch: tuple[int, ...]) -> Model:
    """The settled model, with an axis of members in front of every setting."""

    def spread(path: tuple[Any, ...], value: Any) -> np.ndarray:
        field = [key.name for key in path if isinstance(key, jax.tree_util.GetAttrKey)][-1]
        name = next((key.key for key in path if isinstance(key, jax.tree_util.DictKey)), None)
        column = read_column(field if name is None else f"{field}[{name!r}]", value)
        values, own = column.values.astype(float), model.parameters.shape_of(name)
        if column.unit:
            raise InputError(
                f"{column.title} is in {column.unit}; give a plain number in the data's units"
            )
        if np.isnan(values).any() or (np.isinf(values).any() and field != "bounds"):
            raise InputError(f"{column.title} is not finite; give a number")
        try:
            return np.broadcast_to(values, batch + own).reshape(-1, *own)
        except ValueError:
            # Only x and y make a batch.
            remedy = f"does not broadcast against {batch + own}; give it once, or once for each fit"
            if not batch + own:
                remedy = "there is one data set; give one number, or repeat y to fit it for each"
            raise InputError(f"{column.title} has shape {column.shape}, but {remedy}") from None

    model = jax.tree.map_with_path(spread, model, is_leaf=lambda value: isinstance(value, list))
    _check_values(model)
    return model


def sharing(model: Model, shared: Any, dataset: Dataset) -> tuple[Model, tuple[str, ...]]:
    """The labels of the shared parameters, and the model with any prior on them counted once."""
    names = [shared] if isinstance(shared, str) else list(shared or ())
    if not names:
        return model, ()
    model.parameters.check("shared", names)
    if not dataset.shape:
        raise InputError("shared needs several data sets; give by=, or y with a leading axis")
    if np.any(dataset.design_effect > 1):
        raise InputError("a joint fit cannot take unequal weights; give the errors themselves")
    if (codes := dataset.group_codes) is not None and dataset.ycov is not None:
        between = (codes[:, None] != codes) & (codes[:, None] >= 0) & (codes >= 0)
        if np.any(abs(dataset.ycov[between]) > 0):
            raise InputError("a joint fit takes its groups as independent, but ycov links them")
    for name in names:
        if name in model.held:
            raise InputError(f"{name!r} is fixed, so it cannot be shared too")
        for field in ("bounds", "priors"):
            if any(
                np.ptp(np.nan_to_num(np.atleast_1d(v)), 0).any()
                for v in (getattr(model, field) or {}).get(name, ())
                if v is not None
            ):
                raise InputError(
                    f"{name!r} is shared, so its {field} must be the same for every fit"
                )
    priors, largest = dict(model.priors or {}), dataset.census.counts.argmax()
    for name in set(priors) & set(names):
        centre, width = priors[name]
        once = np.full_like(width, np.inf)
        once[largest] = width[largest]
        priors[name] = centre, once
    return replace(model, priors=priors or None), model.parameters.labels_of(names)  # type: ignore[type-var]


def _check_values(model: Model) -> None:
    fixed = model.fixed or {}
    scatter = fixed.get("scatter", 0) if model.form.has_scatter else 0
    if np.any(scatter < 0) or (model.likelihood == "york" and np.any(scatter > 0)):
        raise InputError("a fixed scatter cannot be negative, and with york it is 0")
    values = {**model.options().get("start", {}), **fixed}
    for name, (low, high) in (model.bounds or {}).items():
        low, high = -np.inf if low is None else low, np.inf if high is None else high
        if np.any(low >= high):
            raise InputError(f"bounds[{name!r}] needs low < high; to hold a value use fixed=")
        if name in values and np.any((values[name] < low) | (values[name] > high)):
            raise InputError(f"the start or fixed value of {name!r} lies outside its bounds")
    for name, (centre, width) in (model.priors or {}).items():
        if centre is None or width is None or np.any(width <= 0):
            raise InputError(
                f"priors[{name!r}] needs a centre and a width above 0; to hold it use fixed="
            )
