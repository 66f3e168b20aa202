"""The parts of the H.264 and H.265 Annex B syntax that locate keyframes and packet loss.

FFmpeg reports a missing H.265 reference frame, but it conceals a gap in H.264's `frame_num`
without an error or a flag. `H264Parser` therefore reads that field itself (ITU-T H.264, 7.3).
"""

from collections.abc import Iterable

from underwater_detect.core.errors import FrameError

START_CODE = b"\0\0\1"
MAX_HEADER_BYTES = 1024
H264_NON_IDR_SLICE, H264_IDR_SLICE, H264_SEI, H264_SPS, H264_PPS = 1, 5, 6, 7, 8
H265_SLICES, H265_IRAP_SLICES, H265_PARAMETER_SETS = range(22), range(16, 22), range(32, 35)
RECOVERY_POINT_PAYLOAD_TYPE = b"\6"
PROFILES_WITH_CHROMA_FORMAT = {44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244}


def split_nal_units(data: bytes) -> list[bytes]:
    """Return the NAL units of an Annex B packet, without their start codes."""
    prefix, *nal_units = data.split(START_CODE)
    if any(prefix) or not nal_units:
        raise FrameError(
            f"the video packet starts with {data[:4].hex() or 'no data'}, not with a start code; "
            "publish Annex B (GStreamer: stream-format=byte-stream,alignment=au)"
        )
    return [nal_unit for nal_unit in nal_units if nal_unit]


def join_nal_units(nal_units: Iterable[bytes]) -> bytes:
    return b"".join(START_CODE + nal_unit for nal_unit in nal_units)


class BitReader:
    """Reads the fields that follow the one-byte header of an H.264 NAL unit."""

    def __init__(self, nal_unit: bytes) -> None:
        payload = nal_unit[1:MAX_HEADER_BYTES].replace(b"\0\0\3", b"\0\0")
        self._value = int.from_bytes(payload, "big")
        self._remaining_bit_count = 8 * len(payload)

    def read_bits(self, bit_count: int) -> int:
        if bit_count > self._remaining_bit_count:
            raise FrameError("the H.264 packet has a truncated header")
        self._remaining_bit_count -= bit_count
        field = self._value >> self._remaining_bit_count
        self._value -= field << self._remaining_bit_count
        return field

    def read_exp_golomb(self) -> int:
        leading_zero_count = self._remaining_bit_count - self._value.bit_length()
        return self.read_bits(2 * leading_zero_count + 1) - 1

    def skip_scaling_list(self, entry_count: int) -> None:
        scale = 8
        for _ in range(entry_count):
            code = self.read_exp_golomb()
            delta = (code + 1) // 2 if code % 2 else -(code // 2)
            scale = (scale + delta) % 256
            if scale == 0:
                return


class H264Parser:
    """Classifies the NAL units of one H.264 stream, and checks that no frame is missing."""

    def __init__(self) -> None:
        self._frame_num_bit_count = 0  # 0 until a sequence parameter set has been read
        self._colour_plane_bit_count = 0
        self._reference_frame_num: int | None = None

    def get_nal_type(self, nal_unit: bytes) -> int:
        return nal_unit[0] & 0x1F

    def is_parameter_set(self, nal_unit: bytes) -> bool:
        return self.get_nal_type(nal_unit) in (H264_SPS, H264_PPS)

    def is_slice(self, nal_unit: bytes) -> bool:
        return self.get_nal_type(nal_unit) in (H264_NON_IDR_SLICE, H264_IDR_SLICE)

    def is_random_access_slice(self, nal_unit: bytes) -> bool:
        return self.get_nal_type(nal_unit) == H264_IDR_SLICE

    def is_keyframe(self, nal_unit: bytes) -> bool:
        """An IDR slice, or the recovery point SEI of an open GOP or an intra refresh cycle."""
        if self.get_nal_type(nal_unit) == H264_SEI:
            return nal_unit[1:2] == RECOVERY_POINT_PAYLOAD_TYPE
        return self.is_random_access_slice(nal_unit)

    def check_continuity(self, nal_units: list[bytes]) -> bool:
        """Return False if a reference frame is missing before this packet. Call for each one."""
        is_continuous = True
        for nal_unit in nal_units:
            nal_type, is_reference = self.get_nal_type(nal_unit), bool(nal_unit[0] & 0x60)
            if nal_type == H264_SPS:
                self._read_sequence_parameter_set(BitReader(nal_unit))
            elif self.is_slice(nal_unit) and self._frame_num_bit_count:
                reader = BitReader(nal_unit)
                for _ in range(3):  # first_mb_in_slice, slice_type, pic_parameter_set_id
                    reader.read_exp_golomb()
                reader.read_bits(self._colour_plane_bit_count)
                frame_num = reader.read_bits(self._frame_num_bit_count)
                if nal_type != H264_IDR_SLICE and self._reference_frame_num is not None:
                    step = (frame_num - self._reference_frame_num) % 2**self._frame_num_bit_count
                    # A step of 0 is another slice of the same frame, or its second field.
                    is_continuous = is_continuous and step <= 1
                if is_reference:
                    self._reference_frame_num = frame_num
        return is_continuous

    def _read_sequence_parameter_set(self, reader: BitReader) -> None:
        profile = reader.read_bits(8)
        reader.read_bits(16)  # constraint flags, level_idc
        reader.read_exp_golomb()  # seq_parameter_set_id
        self._colour_plane_bit_count = 0
        if profile in PROFILES_WITH_CHROMA_FORMAT:
            is_444 = reader.read_exp_golomb() == 3
            if is_444 and reader.read_bits(1):
                self._colour_plane_bit_count = 2
            reader.read_exp_golomb()  # bit_depth_luma_minus8
            reader.read_exp_golomb()  # bit_depth_chroma_minus8
            reader.read_bits(1)  # qpprime_y_zero_transform_bypass_flag
            if reader.read_bits(1):  # seq_scaling_matrix_present_flag
                for index in range(12 if is_444 else 8):
                    if reader.read_bits(1):
                        reader.skip_scaling_list(16 if index < 6 else 64)
        self._frame_num_bit_count = reader.read_exp_golomb() + 4


class H265Parser:
    """Classifies the NAL units of an H.265 stream (ITU-T H.265, table 7-1)."""

    def get_nal_type(self, nal_unit: bytes) -> int:
        return nal_unit[0] >> 1

    def is_parameter_set(self, nal_unit: bytes) -> bool:
        return self.get_nal_type(nal_unit) in H265_PARAMETER_SETS

    def is_slice(self, nal_unit: bytes) -> bool:
        return self.get_nal_type(nal_unit) in H265_SLICES

    def is_random_access_slice(self, nal_unit: bytes) -> bool:
        return self.get_nal_type(nal_unit) in H265_IRAP_SLICES

    is_keyframe = is_random_access_slice

    def check_continuity(self, nal_units: list[bytes]) -> bool:
        """Always True: the decoder itself reports a missing reference frame."""
        return True
