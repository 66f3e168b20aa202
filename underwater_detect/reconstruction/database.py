"""COLMAP's database of features and verified matches. A keyframe's image id is its position + 1."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pycolmap

from underwater_detect.core.calibration import CameraCalibration
from underwater_detect.core.errors import InputError
from underwater_detect.core.file_io import write_atomically
from underwater_detect.core.types import Size
from underwater_detect.reconstruction import features
from underwater_detect.reconstruction.cameras import create_camera
from underwater_detect.reconstruction.keyframes import Keyframe, KeyframeSet
from underwater_detect.reconstruction.progress import ProgressFactory, map_with_progress
from underwater_detect.reconstruction.workspace import Workspace

DATABASE_FILE = "database.db"
MIN_FEATURE_COUNT = 50
# The keyframes that each is matched with: by offset in the sequence, and the most similar others.
VIDEO_OFFSETS, VIDEO_RETRIEVAL_COUNT = (1, 2, 4, 8), 2
STILL_OFFSETS, STILL_RETRIEVAL_COUNT = (1, 2), 10
MAX_EPIPOLAR_ERROR = 0.003  # as a fraction of the long side
MAX_RANSAC_TRIALS = 1500


def build_database(
    keyframe_set: KeyframeSet,
    calibration: CameraCalibration | None,
    feature_count: int,
    workspace: Workspace,
    show_progress: ProgressFactory,
) -> Path:
    """Extract and match features. The work that `workspace` already holds is not repeated."""
    keyframes = keyframe_set.keyframes

    def extract_features(keyframe: Keyframe) -> int:
        if not workspace.has_file(f"{keyframe.index}.keypoints.npy"):
            keypoints, descriptors = features.extract_features(
                workspace.read_image(keyframe.image_file),
                workspace.read_image(keyframe.mask_file),
                feature_count,
            )
            workspace.write_array(f"{keyframe.index}.descriptors.npy", descriptors)
            workspace.write_array(f"{keyframe.index}.keypoints.npy", keypoints)
        return len(workspace.read_array(f"{keyframe.index}.keypoints.npy"))

    counts = list(map_with_progress(extract_features, keyframes, "Features", show_progress))
    if sum(count >= MIN_FEATURE_COUNT for count in counts) < 2:
        masked_fraction = np.mean([keyframe.masked_fraction for keyframe in keyframes])
        raise InputError(
            f"The images have too little texture: a median of {np.median(counts):.0f} features, "
            f"with {masked_fraction:.0%} of the pixels masked, and {MIN_FEATURE_COUNT} are needed. "
            "Record closer to the seabed or with more light; if the masks are wrong, add "
            "--no-masks."
        )
    path = workspace.get_path(DATABASE_FILE)
    cameras = {
        size_wh: create_camera(size_wh, calibration)
        for size_wh in dict.fromkeys(keyframe.size_wh for keyframe in keyframes)
    }
    if not path.exists():
        with write_atomically(path) as temporary_path:
            temporary_path.unlink(missing_ok=True)
            _write_images(temporary_path, keyframes, cameras, workspace)
    _match_keyframes(path, keyframe_set, cameras, workspace, show_progress)
    return path


def _write_images(
    path: Path, keyframes: Sequence[Keyframe], cameras: dict[Size, Any], workspace: Workspace
) -> None:
    with closing(pycolmap.Database.open(path)) as database:
        for camera in cameras.values():
            camera.camera_id = database.write_camera(camera)
            rig = pycolmap.Rig(rig_id=camera.camera_id)
            rig.add_ref_sensor(camera.sensor_id)
            database.write_rig(rig, use_rig_id=True)
        for image_id, keyframe in enumerate(keyframes, 1):
            camera_id = cameras[keyframe.size_wh].camera_id
            image = pycolmap.Image(name=keyframe.image_file, camera_id=camera_id, image_id=image_id)
            database.write_image(image, use_image_id=True)
            frame = pycolmap.Frame(frame_id=image_id, rig_id=camera_id)
            frame.add_data_id(image.data_id)
            database.write_frame(frame, use_frame_id=True)
            keypoints = workspace.read_array(f"{keyframe.index}.keypoints.npy")
            database.write_keypoints(image_id, keypoints)


def _select_pairs(keyframe_set: KeyframeSet, workspace: Workspace) -> list[tuple[int, int]]:
    """Return ascending pairs of positions. Retrieval finds loops and adjacent survey lines."""
    keyframes, is_video = keyframe_set.keyframes, keyframe_set.is_video
    vectors = features.compute_global_descriptors(
        len(keyframes),
        lambda position: workspace.read_array(f"{keyframes[position].index}.descriptors.npy"),
    )
    offsets = VIDEO_OFFSETS if is_video else STILL_OFFSETS
    pairs: set[tuple[int, int]] = set()
    for position, keyframe in enumerate(keyframes):
        pairs.update((position - offset, position) for offset in offsets if offset <= position)
        ranking = np.argsort(-(vectors @ vectors[position]))
        is_tracked = is_video and (keyframe.is_continuous or position == 0)
        count = VIDEO_RETRIEVAL_COUNT if is_tracked else STILL_RETRIEVAL_COUNT
        for other in ranking[np.abs(ranking - position) > max(offsets)][:count].tolist():
            pairs.add((min(position, other), max(position, other)))
    return sorted(pairs)


def _match_keyframes(
    path: Path,
    keyframe_set: KeyframeSet,
    cameras: dict[Size, Any],
    workspace: Workspace,
    show_progress: ProgressFactory,
) -> None:
    def match_pair(pair: tuple[int, int]) -> tuple[tuple[int, int], Any]:
        first, second = (keyframe_set.keyframes[position] for position in pair)
        matches = features.match_descriptors(
            workspace.read_array(f"{first.index}.descriptors.npy"),
            workspace.read_array(f"{second.index}.descriptors.npy"),
        )
        options = pycolmap.TwoViewGeometryOptions()
        # A text overlay or a gripper matches itself in every pair.
        options.filter_stationary_matches, options.stationary_matches_max_error = True, 1.0
        options.ransac.max_error = max(MAX_EPIPOLAR_ERROR * max(first.size_wh), 2)
        options.ransac.max_num_trials, options.ransac.random_seed = MAX_RANSAC_TRIALS, 0
        return pair, pycolmap.estimate_two_view_geometry(
            cameras[first.size_wh],
            workspace.read_array(f"{first.index}.keypoints.npy").astype(np.float64),
            cameras[second.size_wh],
            workspace.read_array(f"{second.index}.keypoints.npy").astype(np.float64),
            matches,
            options,
        )

    with closing(pycolmap.Database.open(path)) as database:
        pairs = [
            (first, second)
            for first, second in _select_pairs(keyframe_set, workspace)
            if not database.exists_two_view_geometry(first + 1, second + 1)
        ]
        results = map_with_progress(match_pair, pairs, "Matching", show_progress)
        for (first, second), geometry in results:
            database.write_two_view_geometry(first + 1, second + 1, geometry)
