// Draws the pools, and the stages under them. A view is the part of an axis that is shown.

const GUTTER = 56, TOP = 16, BOTTOM = 6;
const FULL_HEIGHT = 340, LEAST_HEIGHT = 90;
const stagesCanvas = document.getElementById("stages");

const shown = { time: [0, 1], edges: turnEdges(false), content: null, selection: null };
let colours, isStale = false;

function readColours() {
  const style = getComputedStyle(document.documentElement);
  const names = ["ink", "quiet", "rule", "free", "peak", "scratch", "tensors"];
  colours = Object.fromEntries(names.map((name) => [name, style.getPropertyValue(`--${name}`)]));

  const palette = colours.tensors.trim().split(" ");
  let tensors = 0;
  for (const content of contents) {
    content.colour = content.rowBytes ? palette[tensors++ % palette.length] : colours.scratch;
  }
}

// Maps a view to pixels and back.
function scale([low, high], from, to) {
  return {
    pixel: (value) => from + ((value - low) / (high - low)) * (to - from),
    value: (pixel) => low + ((pixel - from) / (to - from)) * (high - low),
  };
}

const timeScale = () => scale(shown.time, GUTTER, stagesCanvas.clientWidth);
const offsetScale = (pool) => scale(pool.view, pool.canvas.clientHeight - BOTTOM, TOP);

function turnPixels() {
  const { pixel } = timeScale();
  return shown.edges.map((edge) => pixel(edge));
}

function cleared(canvas) {
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "11px system-ui, sans-serif";
  pen.textBaseline = "middle";
  return pen;
}

// On whole pixels, so that neighbours leave no seam, and never too thin to see.
function fill(pen, colour, ...sides) {
  const snap = (side) => Math.round(Math.min(Math.max(side, -1), 1e4) * devicePixelRatio);
  const [left, top, right, bottom] = sides.map(snap);
  const box = [left, top, Math.max(right - left, 1), Math.max(bottom - top, 1)];
  pen.fillStyle = colour;
  pen.fillRect(...box.map((side) => side / devicePixelRatio));
}

function drawOffsets(pen, pool, y) {
  const [low, high] = pool.view.map((part) => part * pool.size);
  const least = ((high - low) * 36) / pool.canvas.clientHeight;
  const step = 2 ** Math.max(Math.ceil(Math.log2(least)), 0);
  pen.textAlign = "right";
  for (let offset = Math.ceil(low / step) * step; offset <= high; offset += step) {
    const label = step >= 1024 && offset ? `${grouped(offset / 1024)} KB` : grouped(offset);
    pen.fillStyle = colours.quiet;
    pen.fillText(label, GUTTER - 7, y(offset), GUTTER - 7);
    fill(pen, colours.quiet, GUTTER - 3, y(offset), GUTTER, y(offset));
  }
}

function drawPool(pool, x) {
  const pen = cleared(pool.canvas);
  const width = pool.canvas.clientWidth, floor = pool.canvas.clientHeight - BOTTOM;
  const { pixel } = offsetScale(pool);
  const y = (offset) => pixel(offset / pool.size);
  drawOffsets(pen, pool, y);

  pen.save();
  pen.rect(GUTTER, TOP, width, floor - TOP);
  pen.clip();
  fill(pen, colours.free, GUTTER, TOP, width, floor);
  for (const { content, born, dead, offset, bytes } of pool.boxes) {
    const [left, top, right, bottom] = [x[born], y(offset + bytes), x[dead], y(offset)];
    if (right < GUTTER || left > width || bottom < TOP || top > floor) continue;

    const gap = Math.min(right - left, bottom - top) > 4 ? 1 : 0;
    pen.globalAlpha = shown.content && shown.content !== content ? 0.4 : 1;
    fill(pen, content.colour, left, top + gap, right - gap, bottom);
  }
  pen.globalAlpha = 0.2;
  if (shown.selection?.pool === pool) fill(pen, colours.ink, ...shown.selection.sides);
  pen.restore();

  drawPeak(pen, (x[peakTurn] + x[peakTurn + 1]) / 2, width, floor, pool === pools[0]);
}

function drawPeak(pen, middle, width, floor, isNamed) {
  if (middle < GUTTER || middle > width) return;
  fill(pen, colours.peak, middle - 0.5, isNamed ? 2 : TOP, middle + 0.5, floor);
  const isRight = middle > width - 50;
  pen.textAlign = isRight ? "right" : "left";
  if (isNamed) pen.fillText("peak", middle + (isRight ? -5 : 5), 7);
}

// From the longest to the shortest.
function stageNames(stage) {
  const members = [...stage.actors];
  const indices = members.map((actor) => actor.index).filter((index) => index >= 0);
  if (members.length === 1) return [actorName(members[0]), ...indices.map(String)];
  const range = [...new Set([Math.min(...indices), Math.max(...indices)])].join("–");
  return indices.length ? [`operators ${range} take turns`, range] : [];
}

function drawStages(x) {
  const pen = cleared(stagesCanvas), width = stagesCanvas.clientWidth;
  pen.fillStyle = colours.quiet;
  pen.textAlign = "right";
  pen.fillText("running", GUTTER - 7, 6);
  pen.rect(GUTTER, 0, width, stagesCanvas.clientHeight);
  pen.clip();

  turns.forEach((turn, time) => {
    if (!turn) return;
    const colour = contents[turn.actor.writes[0]]?.colour ?? colours.rule;
    fill(pen, colour, x[time], 2, x[time + 1], 10);
  });

  pen.textAlign = "center";
  for (const stage of stages) {
    const left = Math.max(x[stage.first], GUTTER), right = Math.min(x[stage.stop], width);
    const name = stageNames(stage).find((text) => pen.measureText(text).width + 6 < right - left);
    if (!name) continue;
    for (const edge of [stage.first, stage.stop]) fill(pen, colours.rule, x[edge] - 1, 12, x[edge], 30);
    pen.fillStyle = colours.quiet;
    pen.fillText(name, (left + right) / 2, 22);
  }
}

function draw() {
  const x = turnPixels();
  for (const pool of pools) drawPool(pool, x);
  drawStages(x);

  const views = [shown.time, ...pools.map((pool) => pool.view)];
  document.getElementById("show-all").disabled = views.every(([low, high]) => high - low >= 1);
  isStale = false;
}

function redraw() {
  if (!isStale) requestAnimationFrame(draw);
  isStale = true;
}

const allBytes = pools.reduce((sum, pool) => sum + pool.size, 0);
for (const { canvas, size } of pools) {
  canvas.style.height = `${Math.round(Math.max((FULL_HEIGHT * size) / allBytes, LEAST_HEIGHT))}px`;
}
readColours();
draw();
addEventListener("resize", redraw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  readColours();
  redraw();
});
