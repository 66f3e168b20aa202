"""`detector_node`: a lifecycle node around the pipeline."""

import gc
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from vision_msgs.msg import LabelInfo

from underwater_detect.core.errors import InputError
from underwater_detect.core.file_io import get_file_signature
from underwater_detect.core.settings import NODE_NAME, NodeSettings
from underwater_detect.messages.image_decoder import COMPRESSED_IMAGE, IMAGE
from underwater_detect.pipeline.pipeline import Pipeline
from underwater_detect.ros.box_measurement import BoxMeasurement
from underwater_detect.ros.camera_input import CAMERA_TYPES, CameraInput
from underwater_detect.ros.diagnostics import NodeDiagnostics
from underwater_detect.ros.frame_synchronizer import FrameSynchronizer
from underwater_detect.ros.message_types import LATCHED_QOS, create_steady_clock, message_builder
from underwater_detect.ros.parameters import NodeParameters
from underwater_detect.ros.publishers import ResultPublishers
from underwater_detect.ros.rig_input import RigInput, validate_calibration_file
from underwater_detect.ros.subscription import MatchingSubscription
from underwater_detect.ros.worker import Worker

WARM_UP_SIZES_WH = ((1920, 1080), (640, 480))  # other shapes are compiled on their first frame
REFRESH_PERIOD_S, DIAGNOSTICS_PERIOD_S, WARNING_PERIOD_S = 0.1, 1.0, 10.0


class DetectorNode(LifecycleNode):
    """Configuring loads the model and advertises; activating subscribes and starts the worker."""

    def __init__(self) -> None:
        super().__init__(NODE_NAME)
        self._pipeline: Pipeline | None = None
        self._worker: Worker | None = None
        self._configured_resources, self._active_resources = ExitStack(), ExitStack()
        self._configure_error = "The node could not be configured."
        self._last_warning, self._last_warning_s = "", 0.0
        self._mask_signature: tuple[int, ...] | None = None
        self._mask_error = ""
        self._settings = NodeParameters(self, NodeSettings, self._apply_settings)
        self._diagnostics_publisher = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        if self._settings.current.autostart:
            if self.trigger_configure() != TransitionCallbackReturn.SUCCESS:
                raise InputError(self._configure_error)
            self.trigger_activate()

    def keep_spinning(self) -> bool:
        return True

    def close(self) -> None:
        self._active_resources.close()
        self._configured_resources.close()

    def on_configure(self, state: Any) -> Any:
        self._mask_signature, self._mask_error = _get_mask_signature(self._settings.current), ""
        try:
            validate_calibration_file(self._settings.current.calibration)
            pipeline = Pipeline(self._settings.current)
            self._warm_up_pipeline(pipeline)
        except Exception as error:  # rclpy would discard the exception
            self._configure_error = str(error)
            self.get_logger().error(self._configure_error)
            return TransitionCallbackReturn.FAILURE
        add_cleanup = self._configured_resources.callback
        self._result_publishers = [ResultPublishers(self), ResultPublishers(self, "right/")]
        for publishers in self._result_publishers:
            add_cleanup(publishers.close)
        self._label_publisher = self.create_publisher(LabelInfo, "label_info", LATCHED_QOS)
        add_cleanup(self.destroy_publisher, self._label_publisher)
        add_cleanup(setattr, self, "_pipeline", None)
        self._set_pipeline(pipeline)
        return TransitionCallbackReturn.SUCCESS

    def on_activate(self, state: Any) -> Any:
        assert self._pipeline is not None
        synchronizer, add_cleanup = FrameSynchronizer(), self._active_resources.callback
        rig_input = RigInput(self)
        add_cleanup(rig_input.close)
        worker = Worker(
            synchronizer=synchronizer,
            pipeline=self._pipeline,
            max_interval=self._settings.current.max_interval,
            publishers=self._result_publishers,
            box_measurement=BoxMeasurement(
                rig_input,
                self._settings.current.calibration,
                image_topic=self.resolve_topic_name("image"),
                right_topic=self.resolve_topic_name("right/image"),
            ),
            logger=self.get_logger(),
        )
        self._worker = worker
        add_cleanup(setattr, self, "_worker", None)
        add_cleanup(worker.stop)
        cameras = [CameraInput(partial(synchronizer.add_message, n)) for n in ("image", "right")]
        subscriptions = [
            MatchingSubscription(self, "image", CAMERA_TYPES, cameras[0].handle_message),
            MatchingSubscription(self, "right/image", CAMERA_TYPES, cameras[1].handle_message),
            MatchingSubscription(
                self, "depth", [IMAGE, COMPRESSED_IMAGE], partial(synchronizer.add_message, "depth")
            ),
        ]
        left, right, depth = subscriptions

        def refresh_inputs() -> None:
            rig_input.match_publishers(
                self._settings.current.reliability, has_right=right.has_publisher
            )
            for subscription in reversed(subscriptions):
                subscription.match_publishers(self._settings.current.reliability)
            synchronizer.right.has_publisher = right.has_publisher
            synchronizer.depth.has_publisher = depth.has_publisher
            synchronizer.tolerance_s = self._settings.current.sync_tolerance
            synchronizer.check_timeouts()
            self._reload_changed_mask()

        for subscription in subscriptions:
            add_cleanup(subscription.close)
        publish_diagnostics = partial(
            self._publish_diagnostics, NodeDiagnostics(synchronizer, worker, left, cameras)
        )
        for period_s, callback in (
            (REFRESH_PERIOD_S, refresh_inputs),
            (DIAGNOSTICS_PERIOD_S, publish_diagnostics),
        ):
            add_cleanup(
                self.destroy_timer,
                self.create_timer(period_s, callback, clock=create_steady_clock()),
            )
        refresh_inputs()
        self.get_logger().info(f"Active, on {left.name}.")
        return TransitionCallbackReturn.SUCCESS

    def on_deactivate(self, state: Any) -> Any:
        self._active_resources.close()
        return TransitionCallbackReturn.SUCCESS

    def on_cleanup(self, state: Any) -> Any:
        self.close()
        gc.collect()  # release GPU memory immediately
        return TransitionCallbackReturn.SUCCESS

    on_shutdown = on_error = on_cleanup

    def _apply_settings(self, settings: NodeSettings) -> None:
        if self._pipeline is not None:
            mask_signature = _get_mask_signature(settings)  # before the file is read
            if settings.calibration != self._settings.current.calibration:
                validate_calibration_file(settings.calibration)
            new_pipeline = self._pipeline.with_settings(settings)
            if new_pipeline.card is not self._pipeline.card:
                self._warm_up_pipeline(new_pipeline)
            self._set_pipeline(new_pipeline)
            self._mask_signature, self._mask_error = mask_signature, ""
            if self._worker:
                self._worker.requested_config = new_pipeline, settings.max_interval
                self._worker.box_measurement.calibration_path = settings.calibration

    def _reload_changed_mask(self) -> None:
        """Read `mask.file` again if it changed. While it is unusable, the old mask stays."""
        signature = _get_mask_signature(self._settings.current)
        if signature == self._mask_signature:
            return
        try:
            self._apply_settings(self._settings.current)
        except InputError as error:
            self._mask_signature, self._mask_error = signature, str(error)
        else:
            self.get_logger().info(f"Reloaded mask.file {self._settings.current.mask.file}.")

    def _warm_up_pipeline(self, pipeline: Pipeline) -> None:
        try:
            for size_wh in WARM_UP_SIZES_WH:
                pipeline.warm_up(size_wh)
        except RuntimeError as error:
            raise InputError(
                f"{pipeline.card.name} does not run on {pipeline.device}: {error}"
            ) from error
        self.get_logger().info(f"Running {pipeline.card.name} on {pipeline.device}.")

    def _set_pipeline(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        header = message_builder.build_header(self.get_clock().now().nanoseconds, "")
        self._label_publisher.publish(
            message_builder.build_label_info(
                header, pipeline.card.classes, pipeline.settings.confidence
            )
        )

    def _publish_diagnostics(self, diagnostics: NodeDiagnostics) -> None:
        status = diagnostics.build_status(self._settings.unknown_names, self._mask_error)
        status.name = f"{self.get_fully_qualified_name()}: perception"
        header = message_builder.build_header(self.get_clock().now().nanoseconds, "")
        self._diagnostics_publisher.publish(DiagnosticArray(header=header, status=[status]))
        is_repeat_due = time.monotonic() - self._last_warning_s > WARNING_PERIOD_S
        is_new = status.message != self._last_warning
        if status.level != DiagnosticStatus.OK and (is_new or is_repeat_due):
            self.get_logger().warning(status.message)
            self._last_warning, self._last_warning_s = status.message, time.monotonic()


def _get_mask_signature(settings: NodeSettings) -> tuple[int, ...] | None:
    return get_file_signature(Path(settings.mask.file).expanduser()) if settings.mask.file else None
