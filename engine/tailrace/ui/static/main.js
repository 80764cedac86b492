// Asks for the chosen query's figures, again and again, and shows them.

import { byId, fill, make } from "./dom.js";
import { span, whole } from "./format.js";
import { showMonitor } from "./monitor.js";
import { showResult, versionOf } from "./result.js";

// The browser may share its cores with the query, so it rests for far longer than it draws.
const [LEAST_REST_MS, MOST_REST_MS, REST_RATIO] = [1000, 5000, 100];
const chosen = { query: "", tab: "result" };
let [timer, asked, isPaused] = [0, 0, false];

function takeAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  if (given.has("token")) localStorage.setItem("token", given.get("token"));
  choose({ query: given.get("query") ?? "", tab: given.get("tab") ?? "result" });
}

function choose(change) {
  history.replaceState(null, "", `#${new URLSearchParams(Object.assign(chosen, change))}`);
  refresh();
}

async function ask() {
  const query = new URLSearchParams({ ...chosen, version: versionOf(chosen.query) });
  const headers = { Authorization: `Bearer ${localStorage.getItem("token")}` };
  try {
    const response = await fetch(`view?${query}`, { headers, signal: AbortSignal.timeout(20000) });
    return response.ok ? { view: await response.json() } : { status: response.status };
  } catch {
    return {};
  }
}

async function refresh() {
  clearTimeout(timer);
  const number = ++asked;
  const { view, status } = await ask();
  if (number !== asked) return;
  const began = performance.now();
  try {
    byId("login").hidden = status !== 401;
    document.body.classList.toggle("stale", !view);
    if (view) show(view);
    else notify(status === 401 ? "" : "Tailrace is not answering. The run may have ended. These were its last figures.");
  } finally {
    const rest = Math.min(MOST_REST_MS, Math.max(LEAST_REST_MS, (performance.now() - began) * REST_RATIO));
    if (!isPaused && !document.hidden) timer = setTimeout(refresh, rest);
  }
}

function notify(text) {
  byId("notice").hidden = !text;
  fill("notice", text);
}

function show({ name, queries, id, query }) {
  chosen.query = id;
  const title = !query || query.name === name ? name : `${name} / ${query.name}`;
  document.title = `${title} · Tailrace`;
  fill("name", title);
  showQueries(queries, id);
  notify(query ? "" : "No streaming query has started yet.");
  const visible = { diagnosis: query, error: query?.error?.includes("\n"), tabs: query?.hasResult,
    result: query?.result, monitor: query?.monitor };
  for (const [part, isVisible] of Object.entries(visible)) byId(part).hidden = !isVisible;
  if (!query) return;
  const { level, headline, detail, part } = query.diagnosis;
  const trigger = Object.entries(query.trigger).map(([kind, every]) => (every === true ? kind : `${kind} ${every}`));
  fill("facts", [`${query.mode} mode`, ...trigger, `${query.isEpoch ? "epoch" : "batch"} ${whole(query.batch)}`, `up ${span(Math.ceil(query.ageS))}`].join(" · "));
  byId("diagnosis").className = `banner ${level}`;
  fill("diagnosis", make("strong", "", `${headline}.`), ` ${detail}`);
  fill("error", query.error ?? "");
  for (const tab of byId("tabs").children) tab.ariaPressed = tab.dataset.tab in query;
  if (query.result) showResult(id, query.mode, query.result);
  else showMonitor({ ...query.monitor, isEpoch: query.isEpoch }, part);
}

function showQueries(queries, id) {
  byId("queries").hidden = queries.length < 2;
  fill("queries", ...queries.map((each) => {
    const button = make("button", "", each.name, each.hasEnded && (each.failed ? " (failed)" : " (ended)"));
    button.dataset.query = each.id;
    button.ariaPressed = each.id === id;
    return button;
  }));
}

for (const id of ["tabs", "queries"]) {
  byId(id).addEventListener("click", ({ target }) => target.matches("button") && choose({ ...target.dataset }));
}
byId("pause").addEventListener("click", ({ target }) => {
  target.ariaPressed = isPaused = !isPaused;
  refresh();
});
byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  localStorage.setItem("token", byId("token").value.trim());
  refresh();
});
document.addEventListener("visibilitychange", () => !isPaused && refresh());
addEventListener("hashchange", takeAddress);
takeAddress();
