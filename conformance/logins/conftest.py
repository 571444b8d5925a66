"""These cases use the harness of tests/features. See "Logins" in ../README.md."""
import pathlib
import sys

sys.path.insert(0, str(pathlib.Path(__file__).resolve().parents[2] / "tests/features"))
