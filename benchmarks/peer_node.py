"""A plain rclpy node that calls ultralytics' `predict` in its callback, as yolo_ros does."""

import numpy as np
import rclpy
from sensor_msgs.msg import Image
from vision_msgs.msg import Detection2DArray

from benchmarks import peers

if __name__ == "__main__":
    predict = peers.make_torch_runner()
    rclpy.init()
    node = rclpy.create_node("peer")
    publisher = node.create_publisher(Detection2DArray, "detections", 5)

    def on_image(image: Image) -> None:
        predict(np.frombuffer(image.data, np.uint8).reshape(image.height, image.width, 3))
        publisher.publish(Detection2DArray(header=image.header))

    node.create_subscription(Image, "image", on_image, 1)
    rclpy.spin(node)
