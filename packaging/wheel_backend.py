"""Builds the Python package with maturin, once the file of notices that it carries is written."""

import os

from maturin import (  # noqa: F401
    build_editable,
    build_sdist,
    build_wheel,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)
from notices import ROOT, notices

os.environ["MATURIN_NO_MISSING_BUILD_BACKEND_WARNING"] = "1"
(ROOT / "NOTICES").write_text(notices("sigcast-py"), encoding="utf-8")
