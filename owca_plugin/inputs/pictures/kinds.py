"""What a file's first bytes say about it, since file extensions are often wrong."""

import re

HEADER_BYTES = 640
RAW_IS_NOT_READ = "camera RAW files aren't read: export it as a JPEG"

_AVIF_BRANDS = (b"avif", b"avis")
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_AUDIO_BRANDS = (b"M4A ", b"M4B ")
_MATROSKA = b"\x1a\x45\xdf\xa3"
_PICTURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|RIFF....WEBP|P[0-7fy]|BM|GIF8|II|MM|....ftyp|....jP  |\xffO\xffQ"
    rb"|\0\0\x01\0",
    re.DOTALL,
)
_AUDIO = re.compile(
    rb"ID3|\xff[\xe0-\xff]|fLaC|RIFF....WAVE|FORM....AIF|....ftypM4[AB] "
    rb"|OggS.{24}(\x01vorbis|OpusHead)",
    re.DOTALL,
)
_CONTROL_CHARACTER = re.compile(rb"[\0-\x08\x0e-\x1a]")
_VIDEO = re.compile(
    rb"\0{2,4}\x01[^\0]"  # MPEG's start code: program streams, and bare H.264 and its kin
    rb"|(....)?G(.{187}G.{187}|.{191}G.{191})G"  # transport streams
    rb"|....(moov|mdat|moof|styp|wide|free|skip)"  # QuickTime without a brand
    rb"|0&\xb2u|\x06\x0e\+4|\x1f\x07\0|\xb7\xd8\0 |\x12\0\x0a"  # ASF, MXF, DV, WTV and AV1
    rb"|RIFF....(?!WEBP|WAVE)|FLV|OggS|\.RMF|DHAV|DAHUA|IMKH|HX[VF]|DKIF|YUV4MPEG|nut/"
    rb"|NSV[fs]|BIK|SMK[24]|NuppelVideo|MythTV|luo |\x11\xd2\xd3\xab|\r?\n?--.*\xff\xd8\xff",
    re.DOTALL,
)


def is_heic(header: bytes) -> bool:
    is_avif = any(brand in header[:32] for brand in _AVIF_BRANDS)
    return header[4:8] == b"ftyp" and header[8:12] in _HEIC_BRANDS and not is_avif


def is_video(header: bytes) -> bool:
    """True for the commonest containers. Whether any other file is a video is for FFmpeg to say."""
    if header[4:8] == b"ftyp":
        return header[8:12] not in _AVIF_BRANDS + _HEIC_BRANDS + _AUDIO_BRANDS
    return header.startswith(_MATROSKA) or (header[:4], header[8:12]) == (b"RIFF", b"AVI ")


def may_be_video(header: bytes) -> bool:
    return bool(_VIDEO.match(header))


def may_be_picture(header: bytes) -> bool:
    return bool(_PICTURE.match(header))


def is_gif(header: bytes) -> bool:
    return header.startswith(b"GIF8")


def is_audio(header: bytes) -> bool:
    return bool(_AUDIO.match(header))


def is_text(header: bytes) -> bool:
    return not _CONTROL_CHARACTER.search(header) and not header.startswith(b"YUV4MPEG")
