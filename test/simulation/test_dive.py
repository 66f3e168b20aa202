import cv2
import numpy as np

from underwater_detect.simulation.dive import Dive
from underwater_detect.simulation.imu import BIAS, GRAVITY, IMU_POSE, IMU_RATE_HZ
from underwater_detect.simulation.scenes import school
from underwater_detect.simulation.textures import cutouts, fish, seabed


def test_dive_triangulated_features_match_poses_and_relief():
    dive = Dive(seabed(1200, 0))
    first, *_, last = dive.views(8)
    grayscales = [cv2.cvtColor(view.image, cv2.COLOR_BGR2GRAY) for view in (first, last)]
    first_xy = cv2.goodFeaturesToTrack(grayscales[0][:400], 200, 0.05, 12)
    last_xy, status, _ = cv2.calcOpticalFlowPyrLK(*grayscales, first_xy, None)
    first_xy, last_xy = first_xy[status > 0].T, last_xy[status > 0].T
    projections = [dive.camera.matrix @ np.linalg.inv(view.pose)[:3] for view in (first, last)]
    points = cv2.triangulatePoints(*projections, first_xy, last_xy)
    reprojected = projections[1] @ points
    assert np.median(np.hypot(*(reprojected[:2] / reprojected[2] - last_xy))) < 0.3
    heights_m = points[2] / points[3]
    assert abs(np.median(heights_m)) < 0.3
    assert np.subtract(*np.percentile(heights_m, (90, 10))) > 0.1


def test_dive_mask_matches_pixels_changed_by_dynamic_objects(dive_views):
    view = dive_views[5]
    is_changed = (view.image != view.clean).any(2)
    assert is_changed[view.mask > 0].mean() > 0.99
    assert not is_changed[cv2.dilate(view.mask, np.ones((7, 7))) == 0].any()


def test_cutouts_suim_directory_gives_sprites_with_alpha(data_directory):
    sprites = cutouts(data_directory / "suim/val")
    assert len(sprites) > 10
    assert all(0 < sprite[..., 3].mean() < 255 for sprite in sprites)


def test_dive_right_image_warped_by_depth_matches_left_image():
    dive = Dive(seabed(600, 0), school([fish(0)]), size_wh=(320, 240), baseline_m=0.12)
    view = next(dive.views(1))
    y, x = np.mgrid[:240, :320].astype(np.float32)
    right_x = x - np.float32(dive.camera.matrix[0, 0] * dive.baseline_m) / view.depth
    is_visible = (right_x > 0) & (cv2.remap(view.right_mask, right_x, y, 0) == view.mask)
    error = cv2.absdiff(cv2.remap(view.right_image, right_x, y, cv2.INTER_LINEAR), view.image)
    assert np.median(error[is_visible]) <= 3
    assert np.median(error[view.mask > 0]) <= 5
    assert np.median(cv2.absdiff(view.right_image, view.image)) > 8


def test_dive_imu_samples_integrate_to_true_pose():
    dive = Dive(seabed(200, 0), size_wh=(32, 24), surge_m=0.1, loop_radius_m=1.5)
    samples = np.vstack([view.imu_samples for view in dive.views(31)])[:-1, 1:] - BIAS
    pose, step_s = dive.compute_pose(0) @ IMU_POSE, 1 / IMU_RATE_HZ
    velocity = (dive.compute_pose(1e-5) @ IMU_POSE - pose)[:3, 3] / 1e-5
    for sample in samples:
        velocity += (pose[:3, :3] @ sample[3:] + GRAVITY) * step_s
        pose[:3, 3] += velocity * step_s
        pose[:3, :3] = pose[:3, :3] @ cv2.Rodrigues(sample[:3] * step_s)[0]
    np.testing.assert_allclose(pose, dive.compute_pose(1) @ IMU_POSE, atol=0.005)
