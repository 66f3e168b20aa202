<?xml version="1.0"?>
<package format="3">
  <name>underwater_detect</name>
  <version>0.1.0</version>
  <description>Underwater detection, and masks that keep dynamic objects out of SLAM</description>
  <maintainer email="maintainers@underwater-detect.invalid">underwater_detect maintainers</maintainer>
  <license>AGPL-3.0-only</license>

  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>geometry_msgs</exec_depend>
  <exec_depend>launch</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>nav_msgs</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <!-- Humble needs this plugin to play the MCAP bags that `run` saves. -->
  <exec_depend>rosbag2_storage_mcap</exec_depend>
  <exec_depend>rosgraph_msgs</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_msgs</exec_depend>
  <exec_depend>tf2_msgs</exec_depend>
  <exec_depend>vision_msgs</exec_depend>
  <exec_depend>visualization_msgs</exec_depend>
  <!-- rosdep has no keys for OpenVINO, PyAV or PyWavelets: pip brings what setup.py lists. -->
  <exec_depend>python3-numpy</exec_depend>
  <exec_depend>python3-pip</exec_depend>
  <exec_depend>python3-venv</exec_depend>
  <exec_depend>python3-yaml</exec_depend>

  <test_depend>python3-pytest</test_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
