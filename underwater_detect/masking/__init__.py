"""The dynamic mask, independent motion, and inpainting.

The dynamic mask is uint8 at the network's scale, without margin: 255 on dynamic objects, else 0.
"""
