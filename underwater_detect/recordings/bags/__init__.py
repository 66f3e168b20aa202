"""Sequential ROS bag readers that need no index, so a truncated bag is readable."""
