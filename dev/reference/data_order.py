"""The order in which our trainers visit sequences (llmc/data/training_order.h)."""

from collections.abc import Iterator

MASK = 2**64 - 1
FEISTEL_ROUNDS = 8


def random_bits(key: int, index: int) -> int:
    """SplitMix64."""
    bits = (key + (index + 1) * 0x9E3779B97F4A7C15) & MASK
    bits = ((bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9) & MASK
    bits = ((bits ^ (bits >> 27)) * 0x94D049BB133111EB) & MASK
    return bits ^ (bits >> 31)


def first_epoch(count: int, seed: int) -> Iterator[int]:
    key = random_bits(random_bits(random_bits(seed, 0), 0), 1)
    half = count.bit_length() // 2 + 1

    def scramble(index: int) -> int:
        left, right = divmod(index, 2**half)
        for turn in range(FEISTEL_ROUNDS):
            left, right = right, left ^ (random_bits(random_bits(key, turn), right) % 2**half)
        return left << half | right

    for position in range(count):
        index = scramble(position)
        while index >= count:
            index = scramble(index)
        yield index
