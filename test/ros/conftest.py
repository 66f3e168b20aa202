import pytest


@pytest.fixture
def harness():
    pytest.importorskip("rclpy", reason="needs ROS 2; `make test` installs it")
    from tools.ros_harness import RosHarness

    with RosHarness() as ros_harness:
        yield ros_harness
