"""Videos for tests, in any container, made from pictures."""

import io
from functools import cache

import av
import numpy as np

import toys


def encode(frames, format="mp4", codec="libx264", *, rate=5, options=None, prepare=None):
    """The bytes of a video. `prepare` may change the container and its stream before they start."""
    file = io.BytesIO()
    with av.open(file, "w", format=format) as container:
        fast = {"preset": "ultrafast"} if codec in ("libx264", "libx265") else {"qmax": "3"}
        quiet = {"x265-params": "log-level=none"} if codec == "libx265" else {}
        stream = container.add_stream(codec, rate=rate, options=fast | quiet | (options or {}))
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        for number, image in enumerate(frames):
            pixels = np.ascontiguousarray(image)
            if not number:
                stream.codec_context.height, stream.codec_context.width = pixels.shape[:2]
                if prepare:
                    prepare(container, stream)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return file.getvalue()


def film(path, frames, format="mp4", codec="libx264", **settings):
    path.write_bytes(encode(frames, format, codec, **settings))
    return path


def alone(person, view=0, side=112, corner=(24, 24)):
    """A frame that shows one toy person, or nobody."""
    return toys.scene((toys.face(person, view, side), corner)) if person else toys.scene()


def side_by_side(left, right):
    return toys.scene((toys.face(left), (24, 24)), (toys.face(right), (184, 24)))


def who(picture):
    """Which of the first nine toy people a picture shows, if any."""
    distances = (1 - _people() @ toys._unit_vector(np.asarray(picture))) / 2
    return 1 + int(distances.argmin()) if distances.min() < 0.25 else None


@cache
def _people():
    return np.array([toys._unit_vector(np.asarray(toys.photo(n))) for n in range(1, 10)])


def stay(person, samples=5, **where):
    """The frames of one toy person's visit."""
    return [alone(person, view, **where) for view in range(samples)]


def name_of(picture):
    """A function for `watch` to identify toy people with."""
    return (person := who(picture)) and f"s{person}"
