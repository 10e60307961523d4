"""Opening a model of format version 1. Its arrays are renamed and converted, and it then gives the same results.

Version 1 stored random sums of the fitted scans, from which a small reference site's matrices can be worked out. They
are reduced to variances here, so a model that is opened and saved again no longer holds them.
"""

import re
from typing import Any

import numpy as np

from .storage import Arrays, nest, unnest


def upgrade(description: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    """The description and arrays of the same model in format version 2."""
    description = description | {"reference_site": description["sites"][0], "reference_reason": ""}
    if description["method"] == "transport":
        return description, _maps(arrays)
    if description["method"] == "mrgan":
        return _mrgan(description, arrays)
    return description, arrays


def _maps(old: Arrays) -> Arrays:
    new = {"invalid_reference": old["invalid_reference"], **nest("population", _population(unnest("population", old)))}
    for name, array in unnest("maps", old).items():
        new["sites/" + name.replace("/filling/", "/imputation/").replace("/shift/", "/edge_shift/")] = array
    return new


def _population(old: Arrays) -> Arrays:
    """Only a site that joins later uses this. Version 1 kept it in Fisher z, and version 2 keeps it in correlations."""
    import torch

    from .transport.eigenbasis import Eigenbasis

    def correlations(z: np.ndarray) -> np.ndarray:
        return np.tanh(z - old["variance"].clip(max=0.25) * np.tanh(z))

    slope = 1 - np.tanh(old["mean"]) ** 2  # of r by z
    basis = Eigenbasis.of(torch.tensor(correlations(old["pooled"])))
    variance = basis.smooth(basis.rotate(torch.tensor(old["noise"] * slope)).square().mean(0))
    cells = len(basis.sizes)
    return {
        "pooled": correlations(old["pooled"]),
        "basis/vectors": basis.vectors.numpy(),
        "mean": correlations(old["mean"]),
        "covariates": old["covariates"],
        "edge_variance": old["variance"] * slope**2,
        "slopes": old["slopes"] * slope,
        "variance": variance.numpy(),
        "mean_error": np.full(cells, 1 / old["subjects"], np.float32),
        "slope_error": np.tile(old["slope_covariance"], (cells, 1, 1)),
        "chance_sd": np.array(max(0.03, 2 / len(slope)), np.float32),  # as real scans give, or independent entries
    }


def _mrgan(description: dict[str, Any], old: Arrays) -> tuple[dict[str, Any], Arrays]:
    preset, weights, model = dict(description["details"]["preset"]), unnest("generator", old), unnest("model", old)
    settings = dict(description["settings"])
    if isinstance(settings["preset"], dict):
        settings["preset"] = {name: value for name, value in settings["preset"].items() if name != "target_code"}
    if preset.pop("target_code") == "literal":
        # The decoder was told only the target, which is always the reference site: a constant, and so a bias.
        embedding, sites = (
            weights["decoder.embedding.weight"].copy(),
            len(description["sites"]) - len(description["added_sites"]),
        )
        weights["decoder.embedding.bias"] = weights["decoder.embedding.bias"] + embedding[:, 0]
        embedding[:, :sites] = 0
        weights["decoder.embedding.weight"] = embedding

    inputs = {"frames": model["frames"], **nest("calibrations", unnest("adapters", model))}
    new = nest("maps", _maps(unnest("closed_form", model)))
    if unnest("adapters", model):
        new |= nest("strengths", {name: w for name, w in weights.items() if re.match(r"order|encoder|strengths", name)})
    if model["adds_residual"]:
        new |= nest("residual", {name: w for name, w in weights.items() if not name.startswith("strengths")})
        inputs |= {"units/mean": model["units/mean"], "units/scale": model["units/scale"]}
        inputs |= {"row_patterns": model["units/basis"]} if "units/basis" in model else {}
    details = description["details"] | {"preset": preset, "gain_sites": [[], []]}
    return description | {"settings": settings, "details": details}, new | nest("inputs", inputs)
