"""Vectors without a model: each word has a fixed random direction, and a text is their sum.

So texts that share words lie closer. Sums are of integers, which keeps the bytes the same on every
machine.
"""

import math
import re
from collections import Counter
from functools import cache
from hashlib import shake_128
from unicodedata import ucd_3_2_0

# These two are slow to compile, so that is left to their first use.
# Scripts written without spaces count a character as a word.
_WORD = r"[\u2e80-\u9fff\uac00-\ud7af]|[^ \u2e80-\u9fff\uac00-\ud7af]+"
_SYMBOL_BLOCKS = r"[\u2000-\u2bff\u2e00-\u2e7f\ufe00-\ufe6f\U0001f000-\U0001fbff]"
_DIRECTIONS_A_WORD = 32


def embed(text: str, dimensions: int) -> list[float]:
    sums: Counter[int] = Counter()
    folded = text.translate({ord(character): _folded(character) for character in set(text)})
    for word, times in Counter(re.findall(_WORD, folded) or [text]).items():
        noise = shake_128(word.encode(errors="surrogatepass")).digest(3 * _DIRECTIONS_A_WORD)
        weight = math.isqrt(100 * times)  # A repeated word counts for more, but not in proportion.
        for at in range(0, len(noise), 3):
            dimension = (noise[at] << 8 | noise[at + 1]) % dimensions
            sums[dimension] += weight * (2 * noise[at + 2] - 255)
    length = math.sqrt(sum(value * value for value in sums.values()))
    if not length:
        return [1.0] + [0.0] * (dimensions - 1)
    vector = [0.0] * dimensions
    for dimension, value in sums.items():
        vector[dimension] = round(value / length, 9)
    return vector


@cache
def _folded(character: str) -> str:
    """The character in lower case, or a space if it is no part of a word.

    Each Python knows more letters than the last, but all know Unicode 3.2. So a character that
    came later counts as a letter without case, unless it lies among the symbols.
    """
    if "\u2e80" <= character <= "\u9fff":
        return character
    if ucd_3_2_0.category(character) == "Cn":
        return " " if re.match(_SYMBOL_BLOCKS, character) else character
    return re.sub(r"\W", " ", character.casefold())
