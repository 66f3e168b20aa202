import csv
import io

import numpy as np
import pytest
from support import draw_red_squares, make_fake_pipeline

from underwater_detect.core.types import Frame
from underwater_detect.processing.survey.writer import SurveyWriter
from underwater_detect.simulation.textures import seabed

SEABED = seabed(1200, 1)[:360]


class TextStream(io.StringIO):
    def close(self):
        self.rows = list(csv.DictReader(self.getvalue().splitlines()))


def run_survey(corners_per_frame, *, fps=10, score=0.9, offsets=None, moving=True, **settings):
    """Return the writer and its CSV rows. Corners are on the seabed, which `offsets` pans."""
    pipeline, backend = make_fake_pipeline(moving, **settings)
    backend.score = score
    stream = TextStream()
    survey = SurveyWriter(stream, pipeline.settings.confidence)
    for index, corners in enumerate(corners_per_frame):
        offset = offsets[index] if offsets else 0
        image = draw_red_squares(SEABED, *corners)[:, offset : offset + 640]
        frame = Frame(image, int(index * 10**9 / fps), index, f"{index:06}")
        survey.write(frame, pipeline.process(image, frame.stamp_ns))
    survey.close()
    return survey, stream.rows


def get_fish_counts(survey):
    counts = survey.get_counts().get("fish")
    return (counts.individuals, counts.max_n) if counts else (0, 0)


def test_survey_one_frame_track_is_not_counted_in_individuals_or_max_n():
    frames = [[(20 + 10 * index, 50)] for index in range(30)]
    frames[12].append((400, 250))
    survey, rows = run_survey(frames, fps=30)
    assert get_fish_counts(survey) == (1, 1)
    assert [(row["tracks"], row["first_frame"], row["last_frame"]) for row in rows] == [
        ("1", "0", "29")
    ]


def test_survey_max_n_frame_is_first_with_most_individuals():
    frames = [
        [(50, 50)] + [(300, 50)] * (5 <= index < 15) + [(300, 250)] * (12 <= index < 25)
        for index in range(40)
    ]
    frames[30:] = [[(560, 150)]] * 10
    survey, _ = run_survey(frames)
    assert get_fish_counts(survey) == (4, 3)
    assert survey.max_n_frames["fish"].frame.name == "000012"


@pytest.mark.parametrize(("y_after_gap", "expected"), [(20, ["1 2"]), (290, ["1", "2"])])
def test_survey_track_broken_by_long_occlusion_is_merged_only_if_near(y_after_gap, expected):
    frames = [[(20 + 4 * index, 20 if index < 15 else y_after_gap)] for index in range(50)]
    frames[15:37] = [[]] * 22
    assert [row["tracks"] for row in run_survey(frames)[1]] == expected


def test_survey_tracks_seen_together_are_not_merged():
    frames = [[(100, 100)]] * 10 + [[]] * 2 + [[(165, 100)]] * 2 + [[(100, 100), (165, 100)]] * 10
    assert get_fish_counts(run_survey(frames)[0]) == (2, 2)


@pytest.mark.parametrize(
    ("moving", "score", "speed", "expected"),
    [
        (True, 0.33, 0, 0),
        (True, 0.33, 12, 1),
        (True, 0.7, 0, 1),
        (False, 0.33, 0, 1),
        (False, 0.33, 12, 0),
    ],
    ids=["weak coral", "weak swimmer", "hovering fish", "weak starfish", "swimming starfish"],
)
def test_survey_motion_that_contradicts_class_requires_strong_score(moving, score, speed, expected):
    frames = [[(250 + speed * index, 100)] for index in range(30)]
    offsets = [6 * index for index in range(30)]
    survey, _ = run_survey(frames, score=score, offsets=offsets, moving=moving, mask__motion=True)
    assert get_fish_counts(survey)[0] == expected


def test_survey_static_animal_that_camera_leaves_and_revisits_counts_once():
    offsets = [*range(0, 300, 10), *range(300, 0, -10)]
    frames = [[(40, 100)]] * len(offsets)
    _, rows = run_survey(frames, offsets=offsets, moving=False, mask__motion=True)
    assert [row["tracks"] for row in rows] == ["1 2"]


@pytest.mark.parametrize(
    "arguments", [{"stills": True}, {"fps": 0.1}], ids=["stills", "time-lapse"]
)
def test_survey_unrelated_frames_count_every_box(arguments):
    frames = [[(50, 50)], [(50, 50), (300, 50)], [], [(50, 50)]]
    survey, rows = run_survey(frames, score=0.26, **arguments)
    assert get_fish_counts(survey) == (4, 2) and len(rows) == 4


def test_survey_long_recording_keeps_bounded_state_and_exact_counts():
    """One resident, and a visitor every 8 s, for 200 s."""
    pipeline, survey = make_fake_pipeline()[0], SurveyWriter(TextStream(), 0.25)
    state_sizes = []
    for index in range(400):
        corners = [(20, 20)] + [(300, 200)] * (index % 16 < 4) + [(500, 20)] * (200 <= index < 204)
        corners += [(500, 280)] * (200 <= index < 204)
        frame = Frame(draw_red_squares(SEABED[:, :640], *corners), index * 10**9 // 2, index, "")
        survey.write(frame, pipeline.process(frame.image, frame.stamp_ns))
        tracks = survey._linker._tracks
        reference_count = len(tracks[min(tracks)].individual.distinct_individuals)
        state_sizes.append(max(len(tracks), reference_count, len(survey._candidates["fish"])))
    survey.close()
    assert get_fish_counts(survey) == (1 + 25 + 2, 3)
    assert max(state_sizes) <= 9


@pytest.mark.parametrize("seed", range(3))
def test_survey_random_boxes_give_consistent_figures(seed):
    rng = np.random.default_rng(seed)
    corners = rng.integers(0, (580, 300), (8, 2))
    frames = []
    for _ in range(150):
        corners = (corners + rng.integers(-25, 26, corners.shape)).clip(0, (580, 300))
        frames.append(corners[rng.random(len(corners)) < 0.4].tolist())
    survey, rows = run_survey(frames, fps=3)
    individual_count, max_n = get_fish_counts(survey)
    track_ids = " ".join(row["tracks"] for row in rows).split()
    assert 1 <= max_n <= min(individual_count, max(map(len, frames)))
    assert sorted(int(row["individual"]) for row in rows) == list(range(1, individual_count + 1))
    assert len(track_ids) == len(set(track_ids))
