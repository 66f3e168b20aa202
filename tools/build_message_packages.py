"""Build the message packages that have no wheel in the test venv, from our definitions."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

DEFINITIONS = Path(__file__).parents[1] / "underwater_detect/messages"
PACKAGES = ("vision_msgs", "tf2_msgs", "foxglove_msgs", "ffmpeg_image_transport_msgs")
CMAKE_LISTS = """
cmake_minimum_required(VERSION 3.16)
project(@PACKAGE@)
foreach(package ament_cmake rosidl_default_generators std_msgs geometry_msgs)
  find_package(${package} REQUIRED)
endforeach()
file(GLOB definitions RELATIVE ${CMAKE_SOURCE_DIR} msg/*.msg)
rosidl_generate_interfaces(@PACKAGE@ ${definitions} DEPENDENCIES std_msgs geometry_msgs)
ament_package()
"""
MANIFEST = """<package format="3">
  <name>@PACKAGE@</name><version>4.1.1</version><description>For tests</description>
  <maintainer email="maintainers@underwater-detect.invalid">underwater_detect</maintainer>
  <license>AGPL-3.0-only</license>
  <member_of_group>rosidl_interface_packages</member_of_group>
  <export><build_type>ament_cmake</build_type></export>
</package>"""


def build_package(name: str) -> None:
    venv = Path(sys.prefix)
    installed_directory = venv / "share" / name / "msg"
    if all((installed_directory / file.name).exists() for file in (DEFINITIONS / name).iterdir()):
        return
    for file in venv.glob("share/*/cmake/export_*generator_pyExport.cmake"):
        # These still name the Python of the machine that built the wheels.
        file.write_text(re.sub(r'"/opt/python/[^"]*"', '""', file.read_text()))
    environment = os.environ | {
        "AMENT_PREFIX_PATH": str(venv),
        "CMAKE_PREFIX_PATH": str(venv),
        "PATH": f"{venv / 'bin'}{os.pathsep}{os.environ['PATH']}",
    }
    with tempfile.TemporaryDirectory() as source_directory:
        shutil.copytree(DEFINITIONS / name, Path(source_directory, "msg"))
        Path(source_directory, "CMakeLists.txt").write_text(CMAKE_LISTS.replace("@PACKAGE@", name))
        Path(source_directory, "package.xml").write_text(MANIFEST.replace("@PACKAGE@", name))
        options = [f"-DCMAKE_INSTALL_PREFIX={venv}", f"-DPython3_EXECUTABLE={sys.executable}"]
        for arguments in (
            ["-B", "build", "-Wno-dev", "-DBUILD_TESTING=OFF", *options],
            ["--build", "build", "--parallel", str(os.cpu_count()), "--", "--silent"],
            ["--install", "build"],
        ):
            command = ["cmake", *arguments]
            subprocess.run(
                command,
                cwd=source_directory,
                env=environment,
                check=True,
                stdout=subprocess.DEVNULL,
            )


if __name__ == "__main__":
    for package in PACKAGES:
        build_package(package)
