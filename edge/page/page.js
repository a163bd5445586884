import { CameraPanel } from "./camera.js";
import { list } from "./elements.js";
import { showPast } from "./past.js";

const EVERY_MS = 500, PATIENCE_MS = 5000;
const cameras = new Map();

async function ask(path) {
  // Against the origin, since a page that was opened with a password in its address may not use that.
  const answer = await fetch(new URL(path, location.origin), { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!answer.ok) throw new Error(answer.statusText);
  return answer.json();
}

function showHealth(system) {
  const inUnit = (value, unit) => value != null && `${value} ${unit}`;
  const lost = Object.values(system.outbox_dropped ?? {}).reduce((sum, count) => sum + count, 0);
  const troubles = Object.entries(system.cameras ?? {}).flatMap(([name, camera]) =>
    [camera.problem, camera.tag_problem && `tag reader: ${camera.tag_problem}`, ...(camera.fallbacks ?? [])]
      .map(trouble => [name, trouble, true]));
  list(document.getElementById("health"), [
    ["Not reloaded", system.reload_error, true],
    ...troubles,
    ["Broker", { true: "connected", false: "not connected", null: "none" }[system.broker], system.broker === false],
    ["Waiting to be sent", inUnit(system.outbox_depth, "messages")],
    ["Lost", lost && `${lost} messages`, true],
    ["Model runs on", system.backend !== "none" && `${system.backend}, ${system.precision}`, system.degraded],
    ["Speed", inUnit(system.fps, "frames a second")],
    ["Lag", inUnit(system.lag_s, "s")],
    ["Temperature", inUnit(system.temperature_c, "°C"), system.throttled || system.pace < 1],
    ["GPU load", inUnit(system.gpu_load_percent, "%")],
    ["Power", inUnit(system.power_w, "W")],
    ["Free disk", inUnit(system.disk_free_mb, "MB"), system.disk_free_mb < 500],
    ["Storage", system.store === "memory" && "the disk cannot be written", true],
    ["History", system.history_problem, true],
  ]);
}

async function refresh() {
  const status = await ask("/status");
  document.title = document.getElementById("device").textContent = status.device;
  showHealth(status.system);
  for (const [name, camera] of cameras) {
    if (!status.cameras.some(each => each.name === name)) cameras.delete(name), camera.root.remove();
  }
  for (const each of status.cameras) {
    if (!cameras.has(each.name)) cameras.set(each.name, new CameraPanel(each.name, document.getElementById("cameras")));
    cameras.get(each.name).showStatus(each);
  }
  showPast(status.history);
  for (const [name, camera] of cameras) {
    if (camera.onScreen()) await camera.showLatest(await ask(`/camera?name=${encodeURIComponent(name)}`));
  }
}

async function keepCurrent() {
  if (!document.hidden) {
    const answered = await refresh().then(() => true, error => console.warn(error));
    document.getElementById("silent").hidden = answered;
    if (!answered) cameras.forEach(camera => camera.showUnknown());
  }
  setTimeout(keepCurrent, EVERY_MS);
}

keepCurrent();
