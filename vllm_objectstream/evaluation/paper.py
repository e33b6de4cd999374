"""Table 1 of the ObjectStream paper: accuracy in percent, at 1 fps and up to 256 frames."""

import re

_COLUMNS = {
    "OVO-Bench": "OCR ACR ATR STU FPD OJR Real-time Backward",
    "StreamingBench": "OP CR CS ATP EU TR PR SU ACP CT Real-time",
}
_ROWS = {  # Qwen2.5-VL alone, then with ObjectStream
    ("OVO-Bench", "3B"): (
        (76.5, 44.0, 67.2, 42.1, 68.3, 62.0, 60.0, 42.0),
        (87.3, 68.8, 73.3, 54.5, 66.3, 65.2, 68.6, 42.5),
    ),
    ("OVO-Bench", "7B"): (
        (79.2, 53.2, 67.2, 51.7, 71.3, 57.1, 63.3, 44.6),
        (89.9, 70.6, 74.1, 59.0, 75.3, 70.7, 73.3, 49.5),
    ),
    ("StreamingBench", "3B"): (
        (76.2, 68.8, 75.4, 79.2, 73.0, 72.3, 71.3, 61.4, 71.6, 26.1, 68.0),
        (72.7, 69.8, 79.8, 80.4, 73.9, 82.8, 65.7, 71.1, 72.0, 34.6, 72.4),
    ),
    ("StreamingBench", "7B"): (
        (78.3, 80.5, 79.8, 82.4, 75.5, 80.4, 74.1, 62.6, 67.6, 51.1, 73.9),
        (74.1, 80.2, 88.6, 82.6, 77.1, 85.0, 82.4, 73.6, 73.2, 44.2, 76.8),
    ),
}


def table_1(benchmark: str, model: str) -> dict[str, dict[str, float]]:
    """The rows for Qwen2.5-VL-3B if that is the model, and else those for the 7B."""
    size = "3B" if re.search(r"VL-3B", model, re.IGNORECASE) else "7B"
    names = (f"Qwen2.5-VL-{size}", "+ ObjectStream")
    return {
        name: dict(zip(_COLUMNS[benchmark].split(), row, strict=True))
        for name, row in zip(names, _ROWS[benchmark, size], strict=True)
    }
