"""Images to poses, depth maps, a point cloud, a mesh, an orthomosaic and object positions."""
