from glob import glob

from setuptools import find_packages, setup

PACKAGE = "underwater_detect"
SHARE = f"share/{PACKAGE}"
TORCH = ["torch>=2.9", "timm>=1.0.9", "onnx>=1.17", "ultralytics-opencv-headless>=8.4.190"]
IS_X86_LINUX = "sys_platform == 'linux' and platform_machine == 'x86_64'"
IS_OTHER_PLATFORM = "sys_platform != 'linux' or platform_machine != 'x86_64'"

setup(
    name=PACKAGE,
    version="0.1.0",
    description="Underwater detection, and masks that keep dynamic objects out of SLAM",
    license="AGPL-3.0-only",
    python_requires=">=3.10",
    packages=find_packages(include=[PACKAGE, f"{PACKAGE}.*"]),
    package_data={
        PACKAGE: ["py.typed", "models/*.*", "config/*.*", "config/*/*.yaml"],
        f"{PACKAGE}.processing": ["templates/*.html"],
        f"{PACKAGE}.reconstruction": ["templates/*.*"],
        f"{PACKAGE}.slam": ["data/*.*"],
        f"{PACKAGE}.messages": ["*_msgs/*.msg"],
    },
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{PACKAGE}"]),
        (SHARE, ["package.xml"]),
        (f"{SHARE}/hook", ["resource/command_path.dsv"]),
        (f"{SHARE}/launch", glob("launch/*.launch.py")),
        (f"{SHARE}/config", glob("config/*.*")),
    ],
    install_requires=[
        "av>=17.1",
        "faster-coco-eval>=1.6.5",
        "jinja2>=3.1",
        "lap>=0.5.12",
        "lxml>=5",
        "lz4>=4.3",
        "matplotlib>=3.8",
        "numpy>=1.26",
        "opencv-python-headless>=4.10",
        "openvino>=2025.3",
        "openvino-telemetry>=2026.5",  # it can be switched off from the environment
        "pillow>=10",
        "pydantic>=2.12",
        "PyWavelets>=1.5",
        "PyYAML>=6",
        "rich>=13",
        "rosbags>=0.11",
        "typer>=0.19",
        "zstandard>=0.22",
    ],
    extras_require={
        "gpu": ["torch>=2.3", *TORCH[1:]],
        "train": [*TORCH, "filelock", "nncf>=2.18", "onnxruntime>=1.20", "onnxscript>=0.7"],
        "onnx": ["onnxruntime>=1.20"],
        "slam": [
            "evo>=1.31",
            "pycolmap>=3.11",
            "pyorbslam3==0.1.1; python_version < '3.14'",
            "uv>=0.9; python_version >= '3.14'",  # for `python -m underwater_detect.slam.install`
        ],
        "reconstruct": [
            f"open3d-cpu>=0.20; {IS_X86_LINUX}",  # `open3d` adds CUDA kernels there
            f"open3d>=0.20; {IS_OTHER_PLATFORM}",
            "pycolmap>=4.2",
            "scipy>=1.12",
        ],
        "cluster": ["distributed>=2024.8"],
    },
    entry_points={
        "console_scripts": [
            f"underwater-detect = {PACKAGE}.cli.main:main",
            f"detector_node = {PACKAGE}.ros.entry:run_detector_node",
            f"replay_node = {PACKAGE}.ros.entry:run_replay_node",
            f"slam_node = {PACKAGE}.ros.entry:run_slam_node",
        ]
    },
)
