"""The cases in Python use the harness of tests/features. See "Cases that start their broker" in README.md."""
import pathlib
import sys

sys.path.insert(0, str(pathlib.Path(__file__).resolve().parents[1] / "tests/features"))
