// Draws the point cloud with a z-buffer on a 2D canvas, so it needs neither WebGL nor a library.
"use strict";
const scene = JSON.parse(document.getElementById("scene").textContent);
const canvas = document.getElementById("viewer");
const context = canvas.getContext("2d");
const { width, height } = canvas;
const decodeBase64 = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
const positions = Float32Array.from(
  new Int16Array(decodeBase64(scene.positions).buffer),
  (value) => value / 32767,
);
const colors = decodeBase64(scene.colors);
const image = context.createImageData(width, height);
const pixels = new Uint32Array(image.data.buffer);
const depths = new Float32Array(width * height);
const FOCAL_LENGTH = 1.3 * height;
const MAX_POINT_SIZE = 9;
const camera = { yaw: 0, pitch: 0.9, distance: 2.4, panX: 0, panY: 0 }; // pitch 0 looks down
let isDrawPending = false;

// Returns a function that writes a point's column, row and depth to `result`.
function createProjection(result) {
  const [sinYaw, cosYaw] = [Math.sin(camera.yaw), Math.cos(camera.yaw)];
  const [sinPitch, cosPitch] = [Math.sin(camera.pitch), Math.cos(camera.pitch)];
  return (x, y, z) => {
    const forward = sinYaw * x + cosYaw * y;
    const depth = camera.distance + sinPitch * forward - cosPitch * z;
    const scale = FOCAL_LENGTH / depth;
    result[0] = width / 2 + scale * (cosYaw * x - sinYaw * y + camera.panX);
    result[1] = height / 2 - scale * (cosPitch * forward + sinPitch * z + camera.panY);
    result[2] = depth;
    return depth > 0.01;
  };
}

function drawScene() {
  isDrawPending = false;
  const projected = new Float64Array(3);
  const projectPoint = createProjection(projected);
  pixels.fill(0);
  depths.fill(Infinity);
  for (let index = 0; index < positions.length; index += 3) {
    if (!projectPoint(positions[index], positions[index + 1], positions[index + 2])) continue;
    const depth = projected[2];
    const size = Math.min(Math.ceil((2 * scene.spacing * FOCAL_LENGTH) / depth), MAX_POINT_SIZE);
    const left = Math.round(projected[0] - size / 2);
    const top = Math.round(projected[1] - size / 2);
    const color = 0xff000000 | (colors[index + 2] << 16) | (colors[index + 1] << 8) | colors[index];
    for (let row = Math.max(top, 0); row < Math.min(top + size, height); row++) {
      for (let column = Math.max(left, 0); column < Math.min(left + size, width); column++) {
        const offset = row * width + column;
        if (depth < depths[offset]) {
          depths[offset] = depth;
          pixels[offset] = color;
        }
      }
    }
  }
  context.putImageData(image, 0, 0);
  context.lineWidth = 2;
  context.strokeStyle = "#35d0ff";
  context.beginPath();
  for (const position of scene.trajectory) {
    if (projectPoint(...position)) context.lineTo(projected[0], projected[1]);
  }
  context.stroke();
  scene.objects.forEach((position, index) => {
    if (!projectPoint(...position)) return;
    context.strokeStyle = scene.objectColors[index];
    context.beginPath();
    context.arc(projected[0], projected[1], 7, 0, 2 * Math.PI);
    context.stroke();
  });
}

function moveCamera({ right = 0, down = 0, zoom = 0, isPan = false }) {
  if (isPan) {
    camera.panX += (right * camera.distance) / FOCAL_LENGTH;
    camera.panY -= (down * camera.distance) / FOCAL_LENGTH;
  } else {
    camera.yaw += right / 200;
    camera.pitch = Math.min(Math.max(camera.pitch - down / 200, 0), Math.PI);
  }
  camera.distance = Math.min(Math.max(camera.distance * 0.85 ** zoom, 0.02), 10);
  if (!isDrawPending) requestAnimationFrame(drawScene);
  isDrawPending = true;
}

canvas.addEventListener("pointerdown", (event) => canvas.setPointerCapture(event.pointerId));
canvas.addEventListener("pointermove", (event) => {
  if (!event.buttons) return;
  moveCamera({ right: event.movementX, down: event.movementY, isPan: event.shiftKey });
});
canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  moveCamera({ zoom: -Math.sign(event.deltaY) });
});
canvas.addEventListener("keydown", (event) => {
  const movement = {
    ArrowLeft: { right: -30 },
    ArrowRight: { right: 30 },
    ArrowUp: { down: -30 },
    ArrowDown: { down: 30 },
    "+": { zoom: 1 },
    "-": { zoom: -1 },
  }[event.key];
  if (!movement) return;
  event.preventDefault();
  moveCamera({ ...movement, isPan: event.shiftKey });
});
drawScene();
