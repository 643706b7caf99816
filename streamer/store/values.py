"""Which values a type can hold."""

import numpy as np

# The smallest magnitude that rounds to infinity in each type.
OVERFLOW = {"float32": np.inf, "float16": 65520.0, "bfloat16": (2 - 2**-8) * 2.0**127}


def describe_value(value: float, place: str, dtype: str) -> str:
    """Why it can't be stored."""
    if not np.isfinite(value):
        return f"expected finite values, found {'NaN' if np.isnan(value) else 'infinity'} {place}"
    narrow = dtype if abs(value) <= float(np.finfo(np.float32).max) else "float32"
    return f"{value:g} {place} overflows {narrow}. Scale or normalize the frames, or use a wider dtype"
