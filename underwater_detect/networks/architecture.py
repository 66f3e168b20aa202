"""The description from which a network is built, in a recipe or a model's metadata."""

import operator
from typing import Annotated, Literal

from pydantic import Field, model_validator

from underwater_detect.core.schema import Schema

Attention = Literal["none", "cbam", "eca", "se", "p-se"]
BoxLossName = Literal["ciou", "eiou", "siou", "wiou-v1", "wiou-v2", "wiou-v3", "mpdiou"]

# Of an unpruned reefnet: 4 convolutions down to stride 8, 6 blocks at stride 16 and 6 at stride
# 32, and the head's towers at strides 8, 16 and 32.
FULL_HIDDEN_CHANNELS = (
    *(32, 32, 32, 96),
    *(192, 192, 192, 192, 192, 384),
    *(576, 512, 512, 384, 512, 512),
    *(48, 64, 64),
)
MIN_HIDDEN_CHANNELS = 4


class Architecture(Schema):
    family: Literal["reefnet", "reefnet-large", "yolov8n"] = Field(
        "reefnet", description="The attention, `gsconv` and `pconv` switches are for yolov8n."
    )
    hidden_channels: tuple[Annotated[int, Field(ge=MIN_HIDDEN_CHANNELS)], ...] = Field(
        (),
        description="For reefnet: 19 hidden widths to prune `start` to. Empty: as in `start`.",
        exclude_if=lambda counts: not counts,
    )
    stage_attention: Attention = Field("none", description="After each backbone stage.")
    backbone_attention: Attention = Field("none", description="Once, at the backbone's end.")
    neck_attention: Attention = Field("none", description="In each C2f of the neck.")
    gsconv: bool = Field(False, description="GSConv for the neck's strided convolutions.")
    pconv: bool = Field(False, description="PConv in every Bottleneck.")

    @model_validator(mode="after")
    def _validate_yolo_switches(self) -> "Architecture":
        switches = self.model_dump(exclude={"family", "hidden_channels"}, exclude_defaults=True)
        if self.family != "yolov8n" and switches:
            raise ValueError(
                "the attention, gsconv and pconv switches need family: yolov8n, "
                f"not family: {self.family}"
            )
        return self

    @model_validator(mode="after")
    def _validate_hidden_channels(self) -> "Architecture":
        if self.hidden_channels and not (
            self.family == "reefnet" and is_prunable(FULL_HIDDEN_CHANNELS, self.hidden_channels)
        ):
            raise ValueError(
                "hidden_channels needs family: reefnet, and one count for each of "
                f"{list(FULL_HIDDEN_CHANNELS)}, at most as large"
            )
        return self

    def with_hidden_channels(self, counts: tuple[int, ...]) -> "Architecture":
        return self.model_copy(update={"hidden_channels": counts})


def is_prunable(source_counts: tuple[int, ...], counts: tuple[int, ...]) -> bool:
    """Return whether removing channels can turn `source_counts` into `counts`."""
    return len(counts) == len(source_counts) and all(map(operator.le, counts, source_counts))
