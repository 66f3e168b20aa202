"""Image decoding, encoding, bit depth conversion and resizing."""

import io
import threading
import warnings
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import PIL.Image
from numpy.typing import NDArray
from PIL import ExifTags

from underwater_detect.core.errors import FrameError
from underwater_detect.core.file_io import get_natural_sort_key
from underwater_detect.core.types import Image, Size, get_size_wh

MAX_PIXELS = 64_000_000
IMAGE_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
PADDING_BGR = (114, 114, 114)
NETWORK_STRIDE = 32  # the sides of a network's input are multiples of this
JPEG_QUALITY = 80
TRANSPOSED_EXIF_ORIENTATIONS = (5, 6, 7, 8)

# Warning filters are process-global, so `catch_warnings` is not thread-safe.
_WARNING_FILTERS_LOCK = threading.Lock()


def is_image_file(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")


def list_image_files(directory: Path) -> list[Path]:
    """Return the image files in `directory`, not recursively, in natural sort order."""
    paths = [path for path in directory.iterdir() if is_image_file(path) and path.is_file()]
    return sorted(paths, key=get_natural_sort_key)


def validate_image_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise FrameError(
            f"image size {width}×{height} is empty or exceeds the limit of "
            f"{MAX_PIXELS // 1_000_000} megapixels; resize the image"
        )


def read_image_size(file: Path | io.BytesIO, apply_exif: bool = True) -> Size:
    """Return the width and height after EXIF rotation, from the file's header alone."""
    try:
        with _WARNING_FILTERS_LOCK, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow's own size limit is above ours
            with PIL.Image.open(file) as image:
                width, height = image.size
                # The base class reads only the header; the PNG override decodes the pixels.
                orientation = PIL.Image.Image.getexif(image).get(ExifTags.Base.Orientation)
                is_transposed = apply_exif and orientation in TRANSPOSED_EXIF_ORIENTATIONS
    except PIL.Image.DecompressionBombError as error:
        raise FrameError(
            f"the image exceeds the limit of {MAX_PIXELS // 1_000_000} megapixels; resize it"
        ) from error
    except (OSError, ValueError, SyntaxError, ImportError) as error:  # ultralytics tries HEIF
        raise FrameError("not an image, or a damaged one") from error
    validate_image_size(width, height)
    return (height, width) if is_transposed else (width, height)


def decode_image(data: bytes | memoryview, apply_exif: bool = True) -> NDArray[Any]:
    """Decode to H×W×3 BGR or H×W grayscale, in the file's own dtype."""
    read_image_size(io.BytesIO(data))
    flags = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH
    is_webp = data[8:12] == b"WEBP"  # OpenCV 4.11 ignores its orientation, and OpenCV 5 does not
    if is_webp or not apply_exif:
        flags |= cv2.IMREAD_IGNORE_ORIENTATION
    image = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if image is None:
        raise FrameError("the image is damaged or truncated")
    return _apply_exif_orientation(image, data) if is_webp and apply_exif else image


def _apply_exif_orientation(image: NDArray[Any], data: bytes | memoryview) -> NDArray[Any]:
    """Rotate and flip `image` as the EXIF orientation in the encoded `data` specifies."""
    with PIL.Image.open(io.BytesIO(data)) as header:
        orientation = header.getexif().get(ExifTags.Base.Orientation)
    if orientation in TRANSPOSED_EXIF_ORIENTATIONS:
        image = cv2.transpose(image)
    if orientation in (2, 3, 6, 7):
        image = cv2.flip(image, 1)
    if orientation in (3, 4, 7, 8):
        image = cv2.flip(image, 0)
    return image


def estimate_bit_depth(image: NDArray[Any]) -> int:
    """Return 8, 10, 12, 14 or 16. Cameras often leave the high bits of uint16 pixels unused."""
    if image.dtype not in (np.uint8, np.uint16):
        raise FrameError(f"pixel dtype {image.dtype} is not supported; use uint8 or uint16")
    bits = int(image.max()).bit_length()
    return max(bits + bits % 2, 8)


def convert_to_uint8(image: NDArray[Any], bits: int | None = None) -> Image:
    """Keep the 8 most significant of `bits` bits, which are estimated if not given."""
    if image.dtype == np.uint8:
        return image
    shift = (bits or estimate_bit_depth(image)) - 8
    converted: Image = (image >> shift).astype(np.uint8)
    return converted


class BitDepthScaler:
    """Converts one camera's uint16 images by the highest bit depth that it has used so far.

    A dark frame is therefore scaled like the frames before it.
    """

    def __init__(self) -> None:
        self._shape: tuple[int, ...] = ()
        self._bit_depth = 0

    def convert_to_uint8(self, image: NDArray[Any]) -> Image:
        if image.dtype == np.uint8:
            return image
        without_alpha = image[..., :3] if image.ndim == 3 else image
        previous_bit_depth = self._bit_depth if image.shape == self._shape else 0
        self._bit_depth = max(estimate_bit_depth(without_alpha), previous_bit_depth)
        self._shape = image.shape
        return convert_to_uint8(image, self._bit_depth)


def read_image(path: Path, apply_exif: bool = True) -> Image:
    """Read an H×W×3 BGR or H×W grayscale uint8 image, or raise `FrameError`."""
    try:
        return convert_to_uint8(decode_image(path.read_bytes(), apply_exif))
    except (OSError, FrameError) as error:
        raise FrameError(f"{path}: {error}") from error


def encode_image(image: Image, suffix: str) -> bytes:
    parameters = [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY] if suffix == ".jpg" else []
    return cv2.imencode(suffix, image, parameters)[1].tobytes()


def write_png(path: Path, image: Image) -> None:
    """Unlike `cv2.imwrite`, raise `OSError` on a full disk, and leave no partial file."""
    try:
        path.write_bytes(encode_image(image, ".png"))
    except OSError:
        path.unlink(missing_ok=True)
        raise


def convert_to_bgr(image: Image) -> Image:
    return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR) if image.ndim == 2 else image


def convert_to_grayscale(image: Image) -> Image:
    return cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) if image.ndim == 3 else image


def compute_resized_size(size: Size, long_side: int) -> Size:
    scale = long_side / max(size)
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def resize_long_side(image: Image, long_side: int) -> Image:
    """Resize bilinearly to a longer side of `long_side` pixels. May return `image` itself."""
    size = compute_resized_size(get_size_wh(image), long_side)
    if size == get_size_wh(image):
        return image
    step, remainder = divmod(len(image), size[1])
    if step % 2 == 1 and remainder == 0:  # as from 1080p: all other rows have zero weight
        image = image[step // 2 :: step]
    return cv2.resize(image, size, interpolation=cv2.INTER_LINEAR)


def limit_long_side(image: Image, long_side: int) -> Image:
    """Downsample by area averaging to at most `long_side` pixels. May return `image` itself."""
    if max(image.shape[:2]) <= long_side:
        return image
    return cv2.resize(
        image, compute_resized_size(get_size_wh(image), long_side), interpolation=cv2.INTER_AREA
    )


def compute_padded_size(size: Size) -> Size:
    """Round the width and the height up to multiples of NETWORK_STRIDE."""
    width, height = size
    return width + -width % NETWORK_STRIDE, height + -height % NETWORK_STRIDE


def pad_to_stride(image: Image) -> Image:
    """Pad the right and bottom edges with PADDING_BGR, to multiples of NETWORK_STRIDE."""
    width, height = get_size_wh(image)
    padded_width, padded_height = compute_padded_size((width, height))
    bottom, right = padded_height - height, padded_width - width
    return cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_CONSTANT, value=PADDING_BGR)
