"""Conversion between ROS messages and the package's types, without rclpy, for nodes and bags."""
