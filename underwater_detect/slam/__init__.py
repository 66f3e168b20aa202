"""ORB-SLAM3 on the pipeline's inpainted images: its driver, worker process and output files."""
