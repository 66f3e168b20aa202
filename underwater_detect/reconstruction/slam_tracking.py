"""ORB-SLAM3's poses, as the initial value of bundle adjustment. Its failure is not fatal."""

import logging
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from underwater_detect.core.errors import InputError, StoppedError
from underwater_detect.core.sensor_rig import SensorFrame, SensorRig
from underwater_detect.core.timing import FrameRateLimiter
from underwater_detect.pipeline.result import Result
from underwater_detect.slam.driver import OptimizedMap, SlamDriver
from underwater_detect.slam.mapping import MAX_FRAME_DELAY_S
from underwater_detect.slam.vocabulary import open_vocabulary

log = logging.getLogger(__name__)


class SlamTracker:
    def __init__(self, rig: SensorRig, log_path: Path, use_masks: bool) -> None:
        self._rig, self._use_masks = rig, use_masks
        self._rate_limiter = FrameRateLimiter(MAX_FRAME_DELAY_S, catch_up=False)
        self._resources = ExitStack()
        vocabulary_path = self._resources.enter_context(open_vocabulary())
        self._driver: SlamDriver | None = self._resources.enter_context(
            closing(SlamDriver(vocabulary_path, log_path, is_offline=True))
        )

    def track_frame(self, frame: SensorFrame, result: Result) -> None:
        if self._driver is None:
            return
        if self._use_masks:
            frame = replace(frame, image=result.static_image, mask=result.render_mask())
        time.sleep(self._rate_limiter.schedule_frame(frame.stamp_ns))
        try:
            self._driver.track_frame(frame, self._rig)
        except (InputError, StoppedError) as error:
            self._abandon_tracking(error)

    def finish_mapping(self) -> OptimizedMap:
        """Return the largest map. Its frame indices count the calls to `track_frame`."""
        try:
            return self._driver.finish_mapping() if self._driver else OptimizedMap()
        except StoppedError as error:
            self._abandon_tracking(error)
            return OptimizedMap()

    def close(self) -> None:
        self._driver = None
        self._resources.close()

    def _abandon_tracking(self, error: Exception) -> None:
        log.warning("COLMAP will estimate the poses. %s", str(error).partition(". ")[0])
        self.close()
