"""A bit-by-bit MATE reference, from the paper and the documented layout, and edge-case inputs for it."""

import numpy as np

REPRESENTABLE_FLOATS = (np.arange(2**14, dtype=np.uint32) << 18).view(np.float32)


def encode_hamming(data):
    return data + "".join(str((data.count("1") - int(bit)) % 2) for bit in data)


CODEWORDS = [encode_hamming(f"{data:04b}") for data in range(16)]


def interleave_codes(codes):
    """Return the stored bits from 31 downwards, so the first code holds the sign."""
    data, checks = ("".join(code[offset + bit] for bit in range(4) for code in codes) for offset in (0, 4))
    # The flags displace two check bits, which move to bits 17 and 16.
    return (
        data[:14]
        + checks[2:4]
        + checks[:2]
        + checks[6:8]
        + checks[4:6]
        + checks[10:12]
        + checks[8:10]
        + checks[14:]
        + checks[12:14]
        + data[14:]
    )


def encode_word(number):
    bits = f"{number:032b}"
    if bits[1:4] == "011":
        return int((bits[0] + bits[4:13]) * 3 + "00", 2)
    data = bits[:14] + "11"
    return int(interleave_codes([encode_hamming(data[first::4]) for first in range(4)]), 2)


def decode_word(word):
    """Return the decoded float32 bits and the status."""
    bits = f"{word:032b}"
    positions = interleave_codes([[chr(8 * code + index) for index in range(8)] for code in range(4)])
    codes = []
    errors = []
    for code in range(4):
        received = "".join(bits[positions.index(chr(8 * code + index))] for index in range(8))
        distance, nearest = min(
            (sum(map(str.__ne__, received, codeword)), codeword) for codeword in CODEWORDS
        )
        codes.append(nearest if distance < 2 else received)
        errors.append(distance)
    data = "".join(code[bit] for bit in range(4) for code in codes)
    flags = bits[30:]
    if flags == "11" or (flags != "00" and data[14 + flags.index("0")] == "1"):
        number = data[:14].ljust(32, "0")
        verdict = max(errors)
    else:
        voted = "".join(max("01", key=bits[index:30:10].count) for index in range(10))
        number = f"{voted[0]}011{voted[1:]}".ljust(32, "0")
        verdict = int(bits != voted * 3 + "00")
    if not abs(np.uint32(int(number, 2)).view(np.float32)) <= 512:
        number = f"{number[0]}0{number[2:]}"
    return int(number, 2), verdict
