from tests.data.labelled import labelme, png, scan, texture


def test_a_stale_embedded_image_is_named_as_the_cause(tmp_path):
    labelme(tmp_path / "a.jpg", imageData=png(texture(0, 80, 60)), imageWidth=40, imageHeight=30)
    (problem,) = scan(tmp_path).problems
    assert "embedded image (imageData) is 80x60" in problem.message
    assert "null to use a.jpg" in problem.message
