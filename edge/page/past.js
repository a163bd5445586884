// The charts of the stored history. The device draws them, and only while they are on screen.

const FRESH_MS = 10 * 60_000;
const section = document.getElementById("past"), charts = document.getElementById("charts");
const buttons = section.querySelectorAll("button");
let since = "7d", shown = { since: null, at: 0 }, busy = false;

for (const button of buttons) {
  button.onclick = () => {
    since = button.value;
    shown.at = 0;
    buttons.forEach(each => each.setAttribute("aria-pressed", each === button));
    section.querySelector("a").href = `report?since=${since}`;
  };
}

export async function showPast(isKept) {
  section.hidden = !isKept;
  const { top, bottom } = section.getBoundingClientRect();
  const isFresh = shown.since === since && Date.now() - shown.at < FRESH_MS;
  if (!isKept || busy || isFresh || bottom <= 0 || top >= innerHeight) return;
  busy = true;
  shown = { since, at: Date.now() };
  charts.setAttribute("aria-busy", true);
  try {
    const answer = await fetch(new URL(`/charts?since=${since}`, location.origin));
    // The device has escaped every name in it.
    charts[answer.ok ? "innerHTML" : "textContent"] = await answer.text();
  } catch {
    shown.at = 0;
  }
  charts.removeAttribute("aria-busy");
  busy = false;
}
