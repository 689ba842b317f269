"""Vectors without a model: each word has a fixed random direction, and a text is their sum.

So texts that share words lie closer. Sums are of integers, which keeps the bytes the same on every
machine.
"""

import math
import re
from collections import Counter
from hashlib import shake_128

# Scripts written without spaces count a character as a word.
_WORD = re.compile(r"[\u2e80-\u9fff\uac00-\ud7af]|[^\W\u2e80-\u9fff\uac00-\ud7af]+")
_DIRECTIONS_A_WORD = 32


def embed(text: str, dimensions: int) -> list[float]:
    sums = [0] * dimensions
    words = Counter(_WORD.findall(text.casefold()) or [text])
    for word, times in words.items():
        noise = shake_128(word.encode(errors="surrogatepass")).digest(3 * _DIRECTIONS_A_WORD)
        weight = math.isqrt(100 * times)  # A repeated word counts for more, but not in proportion.
        for at in range(0, len(noise), 3):
            dimension = (noise[at] << 8 | noise[at + 1]) % dimensions
            sums[dimension] += weight * (2 * noise[at + 2] - 255)
    length = math.sqrt(sum(value * value for value in sums))
    if not length:
        return [1.0] + [0.0] * (dimensions - 1)
    return [round(value / length, 9) for value in sums]
