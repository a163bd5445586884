import { Drawing, gateShapes, zoneShapes } from "./drawing.js";
import { element, list, shape, words } from "./elements.js";

const COLOURS = ["#ffc400", "#00dcff", "#78ff50", "#ff6e3c", "#aa8cff"];
const OLD_S = 5;
const clock = time => new Date(time).toLocaleTimeString([], { timeStyle: "short" });

export class CameraPanel {
  #shown = {};

  constructor(name, parent) {
    this.root = document.getElementById("camera").content.firstElementChild.cloneNode(true);
    this.part = name => this.root.querySelector(name);
    this.part(".name").textContent = name;
    this.drawing = new Drawing(name, this.part);
    parent.append(this.root);
  }

  onScreen() {
    const { top, bottom } = this.root.getBoundingClientRect();
    return bottom > 0 && top < innerHeight;
  }

  showStatus({ view, gates = {}, zones = {}, state, alerts }) {
    this.part(".tools").hidden = view === "drone";
    this.drawing.taken = { gates, zones };
    if (this.#changed("shapes", [gates, zones])) this.#showShapes(gates, zones);
    if (this.#changed("alerts", alerts)) this.part(".alerts").replaceChildren(...alerts.map(alertFigure));
    this.part(".recent").hidden = !alerts.length;
    this.#showState(state ?? { status: "starting" });
  }

  showUnknown() {
    this.#showState({ status: "no answer" });
    this.part(".frame").classList.add("old");
  }

  async showLatest({ frame, history }) {
    this.#showHistory(history);
    if (!frame) return void (this.part(".caption").textContent = "No picture yet.");
    const [width, height] = frame.size, image = this.part("img"), old = frame.age_s > OLD_S;
    if (frame.jpeg) image.src = `data:image/jpeg;base64,${frame.jpeg}`, await image.decode();
    image.hidden = !frame.jpeg;
    this.part(".frame").style.aspectRatio = `${width} / ${height}`;
    this.part(".frame").classList.toggle("old", old);
    const kinds = [...new Set(frame.kinds)].sort(), colour = kind => COLOURS[kind % COLOURS.length];
    this.part(".boxes").replaceChildren(...kinds.map(kind => shape("path", {
      d: frame.boxes.filter((_, row) => frame.kinds[row] === kind)
        .map(([x1, y1, x2, y2]) => `M${x1 / width} ${y1 / height}H${x2 / width}V${y2 / height}H${x1 / width}z`).join(""),
      stroke: colour(kind),
    })));
    const key = kinds.flatMap(kind => {
      const swatch = element("span", {}, " ■ ");
      swatch.style.color = colour(kind);
      return [swatch, frame.classes[kind] ?? ""];
    });
    const age = old ? `This picture is ${Math.round(frame.age_s)} s old.` : `${width} × ${height}`;
    this.part(".caption").replaceChildren(age, ...key);
  }

  #changed(part, value) {
    const before = this.#shown[part];
    return (this.#shown[part] = JSON.stringify(value)) !== before;
  }

  #showState({ status, total, interval, at_least, counts, check, checked_by, counted_by, ...more }) {
    const { gates = {}, gates_gap_s, gates_doubt_s, zones = {}, flags = {} } = more;
    const lasting = seconds => seconds > 0 && (seconds < 120 ? `${seconds} s` : `${Math.round(seconds / 60)} min`);
    const opinion = {
      unchecked: "not checked",
      agrees: `${checked_by} agrees`,
      disagrees: `counted by ${counted_by}, since the models disagree`,
    }[check];
    const unknown = at_least ? `at least ${at_least}` : `unknown: ${words(status)}`;
    this.part(".total").textContent = total == null ? unknown : `${total} animal${total === 1 ? "" : "s"}`;
    this.part(".total").classList.toggle("bad", total == null);
    list(this.part(".counts"), [
      ["likely between", total != null && interval && `${interval[0]} and ${interval[1]}`],
      ["second opinion", total != null && opinion, check !== "agrees"],
      ...Object.entries(counts ?? {}).map(([name, count]) => [name, `${count}`]),
      ...Object.entries(gates).map(([name, gate]) => [`gate ${name}`, `${gate.in} in, ${gate.out} out`]),
      ["gates not watched for", lasting(gates_gap_s)],
      ["gates in doubt for", lasting(gates_doubt_s), true],
      ...Object.entries(zones).map(([name, count]) => [`zone ${name}`, `${count ?? "unknown"}`]),
    ]);
    list(this.part(".flags"), Object.entries(flags).map(([name, { state, reason }]) =>
      [words(name), reason ? `${state}: ${words(reason)}` : state, state === "raised"]));
  }

  #showShapes(gates, zones) {
    const label = ([x, y], text) => {
      const made = element("span", {}, text);
      // Shifted by its own share, so that it stays inside at any edge.
      Object.assign(made.style, { left: `${100 * x}%`, top: `${100 * y}%`, translate: `${-100 * x}% ${-100 * y}%` });
      return made;
    };
    const middle = points => [0, 1].map(axis => points.reduce((sum, point) => sum + point[axis], 0) / points.length);
    this.part(".shapes").replaceChildren(
      ...Object.values(zones).flatMap(zone => zoneShapes(zone.polygon, zone.role)),
      ...Object.values(gates).flatMap(gate => gateShapes([...gate.line, gate.inside])),
    );
    this.part(".labels").replaceChildren(
      ...Object.entries(zones).map(([name, zone]) => label(middle(zone.polygon), name)),
      ...Object.entries(gates).map(([name, gate]) => label(gate.inside, `${name}: in`)),
    );
  }

  #showHistory(steps) {
    const totals = steps.map(([, total]) => total).filter(total => total != null);
    const most = Math.max(...totals, 1), start = steps[0]?.[0], end = steps.at(-1)?.[0];
    const x = time => 100 * (time - start) / (end - start || 1);
    // The line breaks where the count was unknown.
    const path = steps.map(([time, total], row) => total == null ? "" :
      `M${x(time)} ${96 - 88 * total / most}H${x(steps[row + 1]?.[0] ?? time)}` +
      (steps[row + 1]?.[1] == null ? "" : `V${96 - 88 * steps[row + 1][1] / most}`));
    this.part(".history path").setAttribute("d", path.join(""));
    this.part(".span").textContent = totals.length ?
      `${Math.min(...totals)} to ${Math.max(...totals)} since ${clock(1000 * start)}` : "No count yet.";
  }
}

function alertFigure({ id, time, flag, message, snapshot }) {
  const src = `snapshot?id=${encodeURIComponent(id)}`;
  const picture = element("a", { href: src }, element("img", { src: snapshot ? src : "data:,", alt: "The animals, marked" }));
  const when = new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const caption = element("figcaption", {}, element("b", {}, `${words(flag)}, ${when}. `), message);
  return element("figure", {}, snapshot ? picture : "", caption);
}
