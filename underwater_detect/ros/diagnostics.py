"""The detector's status on `/diagnostics`."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus, KeyValue

from underwater_detect.inference.model_file import NO_DYNAMIC_CLASS_MESSAGE
from underwater_detect.ros.camera_input import CameraInput
from underwater_detect.ros.frame_synchronizer import QUEUE_SIZE, FrameSynchronizer
from underwater_detect.ros.subscription import MESSAGE_LOSS_ADVICE, MatchingSubscription
from underwater_detect.ros.worker import Worker

STALE_TIMEOUT_S = 2.0
MAX_LOSS_FRACTION = 0.05
ARRIVAL_TIME_WARNING = (
    "Header stamps are zero, frozen or repeated, so frames are timed by arrival; "
    "have the camera's driver stamp each frame."
)


class NodeDiagnostics:
    """Rates and levels cover the time since the last report; counts are since activation."""

    def __init__(
        self,
        synchronizer: FrameSynchronizer,
        worker: Worker,
        subscription: MatchingSubscription,
        cameras: Sequence[CameraInput],
    ) -> None:
        """`subscription` is the left camera's; `cameras` are the left and the right one."""
        self._cameras = cameras
        self._synchronizer, self._worker, self._subscription = synchronizer, worker, subscription
        self._start_s = self._last_report_s = time.monotonic()
        self._previous_counts = self._get_counts()

    def _get_counts(self) -> dict[str, int]:
        statistics = self._worker.statistics
        return {
            "received": self._synchronizer.received_count,
            "published": statistics.published_count,
            "dropped": self._synchronizer.dropped_count,
            "lost in transport": self._subscription.lost_count,
            "discarded video packets": sum(camera.discarded_count for camera in self._cameras),
            "timed by arrival": self._synchronizer.arrival_timed_count,
            "bad frames": statistics.bad_frames.count,
            "bad depth images": statistics.bad_depth.count,
            "frames without 3D boxes": statistics.unmeasured_frames.count,
            "failures": statistics.failures.count,
        }

    def build_status(self, unknown_parameters: list[str], mask_error: str) -> Any:
        now_s, counts, statistics = time.monotonic(), self._get_counts(), self._worker.statistics
        increments = {name: count - self._previous_counts[name] for name, count in counts.items()}
        elapsed_s = max(now_s - self._last_report_s, 1e-3)
        self._previous_counts, self._last_report_s = counts, now_s
        pipeline = self._worker.requested_config[0]
        values: dict[str, object] = {
            "input rate (Hz)": f"{increments['received'] / elapsed_s:.1f}",
            "output rate (Hz)": f"{increments['published'] / elapsed_s:.1f}",
            **counts,
            "interval": statistics.interval,
            "device": pipeline.device,
            "model": pipeline.card.name,
        }
        if processing_s := list(statistics.processing_s):
            values["processing p50 (ms)"] = f"{1000 * np.median(processing_s):.1f}"
            for percentile in (50, 95, 99):
                latency_s = np.percentile(list(statistics.latencies_s), percentile)
                values[f"latency p{percentile} (ms)"] = f"{1000 * latency_s:.1f}"
        level, message = self._summarize_status(increments, now_s, unknown_parameters, mask_error)
        pairs = [KeyValue(key=name, value=str(value)) for name, value in values.items()]
        return DiagnosticStatus(
            level=level, message=message, hardware_id=pipeline.device, values=pairs
        )

    def _summarize_status(
        self,
        increments: dict[str, int],
        now_s: float,
        unknown_parameters: list[str],
        mask_error: str,
    ) -> tuple[Any, str]:
        statistics, synchronizer = self._worker.statistics, self._synchronizer
        if increments["failures"]:
            return DiagnosticStatus.ERROR, f"Inference failed: {statistics.failures.latest_message}"
        video_warning = ""
        if increments["discarded video packets"]:
            reasons = dict.fromkeys(camera.discard_reason for camera in self._cameras)
            video_warning = f"Discarding video packets: {'; '.join(filter(None, reasons))}."
        if now_s - (synchronizer.last_arrival_s or self._start_s) > STALE_TIMEOUT_S:
            cause = video_warning or self._subscription.diagnose_missing_input()
            return DiagnosticStatus.STALE, f"No frames. {cause}".strip()
        is_right_silent = (
            now_s - (synchronizer.right.last_arrival_s or self._start_s) > STALE_TIMEOUT_S
        )
        has_mismatch = (
            synchronizer.right.unmatched_message_count > QUEUE_SIZE and not is_right_silent
        )
        if synchronizer.right.is_timed_out and has_mismatch:
            return (
                DiagnosticStatus.ERROR,
                "No right/image has a stamp within sync_tolerance of a left one.",
            )
        max_loss_count = MAX_LOSS_FRACTION * increments["received"]
        loss_advice = MESSAGE_LOSS_ADVICE if self._subscription.is_best_effort else ""
        unmeasured_reason = statistics.unmeasured_frames.latest_message.removesuffix(".")
        warnings = {
            video_warning: video_warning,
            ARRIVAL_TIME_WARNING: increments["timed by arrival"],
            f"Dropping bad frames: {statistics.bad_frames.latest_message}.": increments[
                "bad frames"
            ],
            f"Cannot use depth: {statistics.bad_depth.latest_message}.": increments[
                "bad depth images"
            ],
            f"Cannot publish detections_3d: {unmeasured_reason}.": increments[
                "frames without 3D boxes"
            ],
            "right/image is silent; only the left camera is processed.": (
                synchronizer.right.is_timed_out and is_right_silent
            ),
            f"Keeping the previous mask: {mask_error}": mask_error,
            "Dropping frames to keep up.": increments["dropped"] > max_loss_count,
            f"Frames are lost in transport. {loss_advice}": increments["lost in transport"]
            > max_loss_count,
            f"Unknown parameters: {', '.join(unknown_parameters)}.": unknown_parameters,
            NO_DYNAMIC_CLASS_MESSAGE: not self._worker.requested_config[0].card.moving,
            "Waiting for the first frame.": synchronizer.last_arrival_s is None,
        }
        summary = " ".join(text.strip() for text, applies in warnings.items() if applies)
        return (DiagnosticStatus.WARN, summary) if summary else (DiagnosticStatus.OK, "Running.")
