"""Tells pictures from videos by their first bytes, since file extensions are often wrong."""

HEADER_BYTES = 32

_AVIF_BRANDS = (b"avif", b"avis")
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_AUDIO_BRANDS = (b"M4A ", b"M4B ")
_MATROSKA = b"\x1a\x45\xdf\xa3"


def is_heic(header: bytes) -> bool:
    is_avif = any(brand in header[:HEADER_BYTES] for brand in _AVIF_BRANDS)
    return header[4:8] == b"ftyp" and header[8:12] in _HEIC_BRANDS and not is_avif


def is_video(header: bytes) -> bool:
    if header[4:8] == b"ftyp":
        return header[8:12] not in _AVIF_BRANDS + _HEIC_BRANDS + _AUDIO_BRANDS
    return header.startswith(_MATROSKA) or (header[:4], header[8:12]) == (b"RIFF", b"AVI ")


def is_gif(header: bytes) -> bool:
    return header.startswith(b"GIF8")
