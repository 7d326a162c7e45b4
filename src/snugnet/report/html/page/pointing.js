// Hovering, zooming and moving. All pools share the view of time.

const tip = document.getElementById("tip");
const LEAST_DRAG = 6, TURNS_AT_PEAK = 12, NARROWEST = 1e-6;

// A view of this width around a point, moved as far as it takes to stay inside the axis.
function viewAround(middle, width) {
  const kept = Math.min(Math.max(width, NARROWEST), 1);
  const low = Math.min(Math.max(middle - kept / 2, 0), 1 - kept);
  return [low, low + kept];
}

const between = (a, b) => viewAround((a + b) / 2, Math.abs(a - b));
const moved = ([low, high], by) => between(low + by, high + by);
const zoomed = (view, at, factor) => between(...view.map((end) => at + (end - at) * factor));

function showTurns(first, stop) {
  shown.time = between(shown.edges[Math.max(first, 0)], shown.edges[Math.min(stop, turns.length)]);
  for (const pool of pools) pool.view = [0, 1];
  hideTip();
}

const showAll = () => showTurns(0, turns.length);

function hideTip() {
  tip.hidden = true;
  shown.content = null;
  redraw();
}

function showTip(event, lines) {
  // Names come from the model, so they only ever become text.
  const line = (textContent) => Object.assign(document.createElement("div"), { textContent });
  tip.replaceChildren(...lines.map(line));
  tip.hidden = false;

  const beside = (at, size, room) => (at + 14 + size < room ? at + 14 : Math.max(at - 14 - size, 0));
  const { clientWidth, clientHeight } = document.documentElement;
  tip.style.left = `${beside(event.clientX, tip.offsetWidth, clientWidth)}px`;
  tip.style.top = `${beside(event.clientY, tip.offsetHeight, clientHeight)}px`;
}

function hover(event, pool) {
  if (event.offsetX < GUTTER) return hideTip();
  const at = timeScale().value(event.offsetX);
  const time = Math.min(shown.edges.findLastIndex((edge) => edge <= at), turns.length - 1);

  const offset = pool ? offsetScale(pool).value(event.offsetY) * pool.size : 0;
  const holds = (box) =>
    box.born <= time && time < box.dead && box.offset <= offset && offset < box.offset + box.bytes;
  const box = pool?.boxes.find(holds);
  const live = (pool ? [pool] : pools).reduce((sum, each) => sum + each.live[time], 0);
  const alive = `${grouped(live)} bytes are alive${pool && pools.length > 1 ? " in this pool" : ""}`;
  const turn = describeTurn(time);
  showTip(event, box ? [...describeBox(box), `${turn}; ${alive}`] : [turn, alive]);

  const content = pool ? box?.content : contents[turns[time]?.actor.writes[0]];
  if (content !== shown.content) redraw();
  shown.content = content;
}

function pan(pool, from, to) {
  const time = timeScale(), offsets = offsetScale(pool);
  shown.time = moved(shown.time, time.value(from.x) - time.value(to.x));
  pool.view = moved(pool.view, offsets.value(from.y) - offsets.value(to.y));
}

// A flat box selects only time.
function select(pool, from, to) {
  const [left, right] = [from.x, to.x].sort((a, b) => a - b);
  const isFlat = Math.abs(to.y - from.y) < 2 * LEAST_DRAG;
  const ends = isFlat ? [TOP, pool.canvas.clientHeight - BOTTOM] : [from.y, to.y];
  const [top, bottom] = ends.sort((a, b) => a - b);
  shown.selection = right - left < LEAST_DRAG ? null : { pool, sides: [left, top, right, bottom] };
}

function zoomToSelection() {
  const { pool, sides: [left, top, right, bottom] } = shown.selection;
  const time = timeScale(), offsets = offsetScale(pool);
  shown.time = between(time.value(left), time.value(right));
  pool.view = between(offsets.value(bottom), offsets.value(top));
}

function press(event, pool) {
  const [early, late] = shown.time, [low, high] = pool.view;
  const actions = {
    "+": () => (shown.time = zoomed(shown.time, (early + late) / 2, 0.5)),
    "-": () => (shown.time = zoomed(shown.time, (early + late) / 2, 2)),
    ArrowLeft: () => (shown.time = moved(shown.time, (early - late) / 4)),
    ArrowRight: () => (shown.time = moved(shown.time, (late - early) / 4)),
    ArrowUp: () => (pool.view = moved(pool.view, (high - low) / 4)),
    ArrowDown: () => (pool.view = moved(pool.view, (low - high) / 4)),
    0: showAll,
  };
  if (event.ctrlKey || event.metaKey || event.altKey || !(event.key in actions)) return;
  event.preventDefault();
  actions[event.key]();
  hideTip();
}

function listen(pool) {
  const on = (type, handle) => pool.canvas.addEventListener(type, handle, { passive: false });
  const position = (event) => ({ x: event.offsetX, y: event.offsetY });
  let drag = null;

  function endDrag() {
    drag = shown.selection = null;
    redraw();
  }

  on("pointerdown", (event) => {
    if (event.button) return;
    drag = { from: position(event), pans: event.shiftKey };
    pool.canvas.setPointerCapture(event.pointerId);
  });
  on("pointermove", (event) => {
    if (!drag) return hover(event, pool);
    (drag.pans ? pan : select)(pool, drag.from, position(event));
    if (drag.pans) drag.from = position(event);
    hideTip();
  });
  on("pointerup", () => {
    if (shown.selection) zoomToSelection();
    endDrag();
  });
  on("pointercancel", endDrag);
  on("pointerleave", hideTip);
  on("dblclick", showAll);
  on("keydown", (event) => press(event, pool));
  on("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const factor = Math.exp(Math.min(Math.max(event.deltaY / 100, -0.4), 0.4));
    shown.time = zoomed(shown.time, timeScale().value(event.offsetX), factor);
    hideTip();
  });
}

pools.forEach(listen);
stagesCanvas.addEventListener("pointermove", (event) => hover(event, null));
stagesCanvas.addEventListener("pointerleave", hideTip);
document.getElementById("show-all").addEventListener("click", showAll);
document.getElementById("to-peak").addEventListener("click", () => {
  const reach = Math.min(TURNS_AT_PEAK, Math.ceil(turns.length / 8));
  showTurns(peakTurn - reach, peakTurn + reach + 1);
});
for (const choice of document.getElementsByName("axis")) {
  choice.addEventListener("change", () => {
    shown.edges = turnEdges(choice.value === "time");
    showAll();
  });
}
