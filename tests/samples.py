"""Files as phones and apps save them."""

import io
import zipfile

import numpy as np
from PIL import Image

from tests.companions import saved


def photo(image, kind, **options):
    from pillow_heif import register_heif_opener

    register_heif_opener()
    return saved(image, kind, **options)


class Pipe(io.BytesIO):
    """A recorder that streams cannot go back to write the length."""

    seek = tell = None


def recording(container, codec, rate=48000, layout="mono", seconds=1, into=io.BytesIO, video=False):
    """A tone of 440 Hz."""
    import av

    samples = 0.5 * np.sin(np.arange(int(rate * seconds)) * 2 * np.pi * 440 / rate)
    with av.open(file := into(), "w", container) as out:
        track = out.add_stream(codec, rate, layout=layout)
        track.bit_rate = 32000
        if video:
            film = out.add_stream("mpeg4", 1, width=32, height=32)
            out.mux(
                [*film.encode(av.VideoFrame.from_image(Image.new("RGB", (32, 32)))), *film.encode()]
            )
        frame = av.AudioFrame.from_ndarray(samples.astype("f4")[None], "flt", "mono")
        frame.rate, frame.pts = rate, 0
        out.mux([*track.encode(frame), *track.encode()])
    return file.getvalue()


def pdf(*pages, password=None, algorithm=None, rotation=0):
    """Each page is a line of text, an image, or a pair of the two."""
    from pypdf import PdfReader, PdfWriter
    from pypdf.generic import ContentStream, DictionaryObject, NameObject

    def dictionary(**items):
        return DictionaryObject({NameObject(f"/{name}"): item for name, item in items.items()})

    names = {"Type": "/Font", "Subtype": "/Type1", "BaseFont": "/Helvetica"}
    font = dictionary(**{key: NameObject(name) for key, name in names.items()})
    out = PdfWriter()
    for parts in pages:
        page = out.add_blank_page(612, 792)
        for part in parts if isinstance(parts, tuple) else [parts]:
            if isinstance(part, str):
                page[NameObject("/Resources")] = dictionary(Font=dictionary(F=font))
                text = ContentStream(None, None)
                text.set_data(f"BT /F 9 Tf 72 720 Td ({part}) Tj ET".encode())
                page.replace_contents(text)
            else:
                page.merge_page(PdfReader(io.BytesIO(saved(part, "PDF"))).pages[0])
        page.rotate(rotation)
    if algorithm:
        out.encrypt(password, "the owner's", algorithm=algorithm)
    out.write(file := io.BytesIO())
    return file.getvalue()


def archive(**files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as out:
        for name, text in files.items():
            out.writestr(name, text)
    return file.getvalue()
