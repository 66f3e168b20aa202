"""Every setting, declared once. ROS parameters, `--set` and the reference page derive from here."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from underwater_detect.core.parameter_file import read_node_parameters
from underwater_detect.core.schema import Schema, iterate_leaf_fields

NODE_NAME = "detector"


def validate_wavelet(name: str) -> str:
    if name != "haar":
        import pywt

        if name not in pywt.wavelist(kind="discrete"):
            raise ValueError("not a discrete PyWavelets wavelet, such as haar, db2 or sym4")
    return name


def _parse_name_list(value: Any) -> Any:
    """Parse `"a,b"` as a list. ROS cannot pass an empty list, so `""` and `[""]` give one."""
    names = value.split(",") if isinstance(value, str) else value
    if not isinstance(names, list | tuple):
        return value
    return [str(name).strip() for name in names if str(name).strip()]


PathText = Annotated[str, BeforeValidator(lambda v: os.fspath(v) if isinstance(v, Path) else v)]


class EnhanceSettings(Schema):
    mode: Literal["model", "auto", "deep", "shallow", "none"] = Field(
        "model", description="LCAHE-WT's mode. `model` is the one that the model was trained with."
    )
    wavelet: Annotated[
        str, AfterValidator(lambda v: v if v == "model" else validate_wavelet(v))
    ] = Field("model", description="Any discrete PyWavelets wavelet, or `model`.")


class TrackSettings(Schema):
    hold: int = Field(
        5,
        ge=0,
        le=100,
        description="Network passes for which a missed dynamic object stays masked.",
    )
    reset_gap: float = Field(
        2.0,
        ge=0.01,
        le=3600,
        description="Seconds between two frames after which all state resets.",
    )


class MaskSettings(Schema):
    margin: int = Field(
        -1,
        ge=-1,
        le=256,
        description="Source pixels added around every dynamic object. -1 is 1/240 of the long "
        "side (8 at 1080p), but at least 8 for stills or with `mask.motion` off.",
    )
    invert: bool = Field(False, description="Make dynamic objects 0 and the static scene 255.")
    threshold: float = Field(
        0.4, ge=0.01, le=0.99, description="Probability above which a pixel is dynamic."
    )
    motion: bool = Field(
        True,
        description="Use measured motion: mask whatever moves, and release what proves static.",
    )
    file: PathText = Field(
        "", description="An image whose white pixels are always masked: a gripper, a text overlay."
    )
    feather: int = Field(
        16, ge=4, le=128, description="Source pixels outside the mask over which the fill fades."
    )


class Settings(Schema):
    """The configuration of a `Pipeline`. The defaults need no tuning."""

    model: PathText = Field("reefnet", description="A shipped model's name, or a model file.")
    device: str = Field(
        "auto",
        pattern=r"^(auto|cpu|cuda(:[0-9]+)?)$",
        description="`cpu`, `cuda`, `cuda:N`, or `auto` for CUDA when it can be used.",
    )
    runtime: Literal["auto", "openvino", "torch", "onnxruntime"] = Field(
        "auto", description="`auto` is OpenVINO on the CPU, and torch or ONNX Runtime on CUDA."
    )
    precision: Literal["auto", "int8", "float"] = Field(
        "auto",
        description="`auto` is int8 on x86 OpenVINO if available, fp16 on CUDA. `float` is fp32.",
    )
    threads: int = Field(
        0,
        ge=0,
        le=256,
        description="Inference threads. 0 leaves a core free if there are over two.",
    )
    confidence: float = Field(0.25, ge=0, le=1, description="The lowest score that is reported.")
    overlap: float = Field(
        0.5, ge=0, le=1, description="IoU above which two boxes of a class are one object."
    )
    classes: Annotated[tuple[str, ...], BeforeValidator(_parse_name_list)] = Field(
        (),
        description="The classes to report; empty for all. The mask always has every moving class.",
    )
    stills: bool = Field(False, description="Frames are unrelated: carry nothing between them.")
    interval: int = Field(
        1, ge=1, le=30, description="Run the network on every Nth frame; follow the motion between."
    )
    enhance: EnhanceSettings = EnhanceSettings()
    track: TrackSettings = TrackSettings()
    mask: MaskSettings = MaskSettings()


class NodeSettings(Settings):
    """The node's parameters: the pipeline's settings and the node-only settings."""

    autostart: bool = Field(True, description="Node only: configure and activate at start.")
    max_interval: int = Field(
        4, ge=1, le=30, description="Node only: how far it may raise `interval` to keep up."
    )
    reliability: Literal["auto", "reliable", "best_effort"] = Field(
        "auto", description="Node only: how it subscribes. `auto` matches the publisher."
    )
    calibration: PathText = Field(
        "", description="Node only: a calibration file for depth or stereo. Empty: CameraInfo."
    )
    sync_tolerance: float = Field(
        0.015,
        ge=0,
        le=1,
        description="Node only: seconds by which a right or depth image's stamp may differ.",
    )


def load_settings(params_file: Path | None, overrides: Mapping[str, Any]) -> Settings:
    """Read the node's YAML, or a plain mapping of names, and then apply `overrides`."""
    names = dict(iterate_leaf_fields(NodeSettings))
    values = read_node_parameters(params_file, NODE_NAME, names) if params_file else {}
    node_settings = NodeSettings.parse(values, params_file)
    file_settings = Settings(**node_settings.model_dump(include=set(Settings.model_fields)))
    return file_settings.with_overrides(overrides, "Settings")
