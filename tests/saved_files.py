"""Search settings for the saving tests, and helpers to inspect and modify saved files."""

import io
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
from searches import (
    CONSTRAINTS,
    make_table,
)

import srlang
from srlang.storage import container

SETTINGS = {
    "constrained views": {"constraints": CONSTRAINTS, "views": True, "validation": 0.25},
    "large": {"rows": 2500, "constraints": "monotone_inc(a)"},
    "recurring": {"max_params": 1, "loss": "mae", "sigma": 0.1},
    "published": {"as_published": True, "constraints": "monotone_inc(a)", "fit_iterations": 2},
}


def run_python(code, *arguments):
    environment = os.environ | {"PYTHONPATH": str(Path(srlang.__file__).parents[1])}
    return subprocess.run([sys.executable, "-c", code, *arguments], env=environment, check=False)


def read_members(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def make_zip(members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def to_npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def edit_manifest(content, change):
    members = read_members(content)
    change(manifest := json.loads(members["manifest.json"]))
    return make_zip(members | {"manifest.json": json.dumps(manifest)})


def make_table_with_sigma(views=False):
    return make_table(views=views).assign(dy=np.resize([0.02, 0.03, 0.1, 0.05], 40))


def write_example(path):
    """Write a compatibility fixture to `path`, and its expected front as a CSV file."""
    rows, constraints = make_table_with_sigma(views=True), CONSTRAINTS + "\nbounds f in [0, 3]"
    options = {"sigma": "dy", "view": "run", "validation": 0.25, "max_size": 12}
    search = srlang.fit(rows, "y", constraints=constraints, evaluations=300, **options)
    search.inject("k*a/(c + a)").save(path, cache=False)
    search.front.to_csv(path.with_suffix(".csv"), index=False)


def write_feature_examples(path):
    """Write a fixture beside `path` for each feature that `write_example` cannot include."""
    random, t = np.random.default_rng(0), np.linspace(0, 6, 25)
    decay = {"t": t, "y": random.normal(5 * np.exp(-0.4 * t), 0.05)}
    mistyped = decay | {"y": np.where(np.arange(25) == 7, 10, 1) * decay["y"]}
    assay = {"dose": [1, 2, 4, 8, 16, 32], "dead": [1, 4, 9, 13, 18, 20], "n": [20] * 5 + [21]}
    searches = {
        "outlier": srlang.fit(mistyped, time="t", max_size=9, evaluations=1200),
        "binomial": srlang.fit(assay, "dead", loss="binomial", trials="n", evaluations=100),
        "ode": srlang.fit_ode(decay, constraints="nonnegative y", evaluations=100),
    }
    for name, search in searches.items():
        feature_path = path.with_stem(f"{path.stem}-{name}")
        search.save(feature_path, cache=False)
        search.posterior.head(1).to_csv(feature_path.with_suffix(".csv"), index=False)


if __name__ == "__main__":  # once, when a format is released
    example_path = Path(__file__).parent / "files" / f"format-{container.VERSION}.srlang"
    write_example(example_path)
    write_feature_examples(example_path)
