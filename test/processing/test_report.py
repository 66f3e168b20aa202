import json

import onnx
from support import write_bag

from underwater_detect.core.file_io import MODELS_DIRECTORY

CLASS_NAME = '=cmd|"<img src=x onerror="document.title=1">{{7*7}}'
TOPIC = "/</p><script>document.title=1</script>"


def test_report_markup_in_names_is_escaped_and_video_plays(run_cli, browser, dive_views, tmp_path):
    model = onnx.load(MODELS_DIRECTORY / "reefnet.onnx")
    model.metadata_props[0].value = model.metadata_props[0].value.replace(
        '"fish"', json.dumps(CLASS_NAME)
    )
    onnx.save(model, tmp_path / "m.onnx")
    bag, output = (
        write_bag(tmp_path / "a&<b>", [view.image for view in dive_views[:9]], [TOPIC]),
        tmp_path / "output",
    )
    run_cli("run", bag, "-o", output, "--model", tmp_path / "m.onnx", "--save", "video")

    browser.get((output / "report.html").as_uri())
    assert browser.title == "a&<b>: dive report"
    assert CLASS_NAME in browser.execute_script(
        "return counts.innerText"
    ) and TOPIC in browser.execute_script("return document.body.innerText")
    assert (
        browser.execute_script(
            "return document.scripts.length + performance.getEntriesByType('resource').length"
        )
        == 0
    )
    widths = browser.execute_script("return [...document.images].map(image => image.naturalWidth)")
    assert len(widths) > 12 and all(widths)
    assert "'=cmd" in (output / "tracks.csv").read_text()

    (output / "play.html").write_text('<video id="v" src="annotated.mp4" muted></video>')
    browser.get((output / "play.html").as_uri())
    script = (
        "v.onended = () => arguments[0](v.videoWidth); v.play().catch(e => arguments[0](`${e}`))"
    )
    assert browser.execute_async_script(script) == 640
