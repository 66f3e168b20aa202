import pytest

pytest.importorskip("pycolmap")
pytest.importorskip("open3d")
