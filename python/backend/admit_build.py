"""maturin's build backend, which on Linux also puts the `admit` command in the wheel.

maturin builds an extension module or a program, but not both. It does take in whatever is in the
module's data directory, so the command is built first and put there.
"""

import argparse
import json
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import maturin
from maturin import (
    build_editable,
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]

DATA = Path("admit._native.data")


def build_wheel(
    wheel_directory: str,
    config_settings: Mapping[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    try:
        if sys.platform == "linux":
            command = build_command(maturin.get_maturin_pep517_args(config_settings))
            (DATA / "scripts").mkdir(parents=True, exist_ok=True)
            shutil.copy(command, DATA / "scripts")
        return maturin.build_wheel(wheel_directory, config_settings, metadata_directory)
    finally:
        shutil.rmtree(DATA, ignore_errors=True)


def build_command(maturin_args: list[str]) -> Path:
    """Builds the command with the profile and the target that maturin will use."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--profile", default="release")
    parser.add_argument("--target")
    options, _ = parser.parse_known_args(maturin_args)

    if not shutil.which("cargo"):
        sys.exit("building admit needs Rust, but cargo is not on the PATH; see https://rustup.rs")
    cargo = ["cargo", "build", "--locked", "--package=admit-cli", "--bin=admit"]
    cargo += [f"--{name}={value}" for name, value in vars(options).items() if value]
    output = subprocess.check_output([*cargo, "--message-format=json-render-diagnostics"])
    built = (json.loads(line).get("executable") for line in output.splitlines())
    return Path(next(filter(None, built)))
