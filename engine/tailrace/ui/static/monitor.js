// The Monitor tab.

import { numberAxis, timeAxis } from "./axes.js";
import { chartCard, draw } from "./charts.js";
import { byId, fill, make, meter, table } from "./dom.js";
import { axisNumber, bytes, compact, percent, span, timeOfDay, whole } from "./format.js";
import { showPlan } from "./plan.js";

const CHARTS = [
  { title: "Input rate", lines: ["rate"], format: (rate) => `${compact(rate)} rows/s`, tick: axisNumber },
  { title: "Processing time", lines: ["duration", "checkpoint"], format: span },
  { title: "Scheduling delay", lines: ["delay"], format: span },
  { title: "Backlog", lines: ["backlog"], format: bytes, least: 1000 },
  { title: "State size", lines: ["state"], format: bytes, least: 1000 },
  { title: "Executors", lines: ["executors"], format: whole, least: 4, kind: "step" },
].map((chart) => Object.assign(chartCard(chart.title), chart));
CHARTS[1].note.after(make("span", "dim end key series-1", "checkpoint"));
byId("charts").append(...CHARTS.map((chart) => chart.card));

export function showMonitor(view, blamed) {
  showTiles(view);
  showPlan(view, blamed);
  showLoads(view.loads);
  showLists(view);
  CHARTS.forEach((chart) => showChart(chart, view));
}

function showTiles({ series, totals, delayS, executors, watermarkMs, heldBy, stateRows }) {
  const tile = (name, value, note) =>
    make("div", "card", make("span", "dim", name), make("b", "", value), make("span", "dim", note));
  const mark = new Date(watermarkMs || NaN).toJSON();
  const markNote = mark ? `${mark.slice(0, -14)} UTC` : watermarkMs === 0 ? "not set yet" : "none";
  fill("tiles",
    tile("Input", `${compact(series.rate.at(-1))} rows/s`, `${whole(totals.input_rows)} in all`),
    tile("Output", `${compact(totals.output_rows)} rows`, "in this run"),
    tile("Scheduling delay", span(delayS), `${bytes(series.backlog.at(-1))} waiting`),
    tile("Watermark", mark?.slice(-13, -5) ?? "–", heldBy ? `held by ${heldBy}` : markNote),
    tile("State", bytes(series.state.at(-1)), `${whole(stateRows)} rows`),
    tile("Late rows", compact(totals.late_rows), `${whole(totals.bad_records)} bad records`),
    tile("Executors", whole(executors?.[0]), `${whole(executors?.[1])} wanted`));
}

const onLocalClock = (ms) => ms - new Date(ms).getTimezoneOffset() * 60000;

function showChart(chart, { series, intervalS, isEpoch }) {
  const [values, times] = [series[chart.lines[0]], series.time.map(onLocalClock)];
  const trigger = chart.lines[0] === "duration" && intervalS;
  // An epoch's rows flow all through it, so its length is no latency.
  if (chart.lines[0] === "duration") chart.card.querySelector("h2").firstChild.replaceWith(isEpoch ? "Epoch length" : chart.title);
  chart.note.textContent = chart.format(values.findLast((value) => value !== null)) + (trigger ? ` of ${span(trigger)}` : "");
  const tip = (at) => [timeOfDay(series.time[at] / 1000), ...chart.lines.map((name, n) =>
    `${n ? "checkpoint and publishing: " : ""}${chart.format(series[name][at])}`)].join("\n");
  const top = Math.max(...values, chart.least ?? 0) * 1.1 || 1;
  draw(chart, {
    kind: chart.kind ?? "area",
    series: chart.lines.map((name) => ({ name, points: series[name].map((y, at) => ({ x: times[at], y, tip: () => tip(at) })) })),
    xAxis: (width) => timeAxis([times[0], times.at(-1)], width / 90),
    yAxis: () => numberAxis([0, top], 4, chart.tick ?? chart.format),
    limit: trigger || undefined,
  });
}

function showLoads(loads) {
  const sum = (values) => values.reduce((a, b) => a + b, 0);
  const share = (name, n) => loads[name][n] / (sum(loads[name]) || 1);
  const columns = (heading, name, format) => [
    [heading, "number", (n) => format(loads[name][n])], ["", "", (n) => meter(share(name, n))]];
  const numbers = [...loads.cpu_s.keys()];
  const busiest = Math.max(0, ...numbers.map((n) => share("cpu_s", n)));
  fill("skew", numbers.length > 1 ? `Skew: the busiest did ${percent(busiest)} of the recent work, ` +
    `where ${percent(1 / numbers.length)} is even.` : "");
  fill("loads", table([
    ["Executor", "", (n) => n + 1],
    ...columns("Rows read", "input_rows", compact),
    ...columns("Rows by key", "keyed_rows", compact),
    ...columns("CPU", "cpu_s", span),
  ], numbers, "No batch has run yet."));
}

function showLists({ sources, scalings, warnings, samples, batches, about, heldBy, isEpoch }) {
  const number = (heading, name, format = whole) => [heading, "number", (row) => format(row[name])];
  const time = ["Time", "", (row) => timeOfDay(row.time_s)];
  const text = (heading) => [heading, "text", (note) => note.text];
  const sampled = [number("Batch", "batch"), ["Row", "code", (sample) => sample.content]];
  fill("sources", table([
    ["Source", "", (each) => each.name + (each.name === heldBy ? " (holds the watermark)" : "")],
    ["Kind", "", (each) => each.kind],
    number("Last batch", "rows"),
    ["Not committed", "number", (each) => each.lagRecords == null ? bytes(each.lagBytes) : `${whole(each.lagRecords)} rows`],
    ["Receiver", "text", (each) => each.receiver ?? "Needs none"],
  ], sources));
  fill("scalings", table([time, text("Decision")], scalings, "None yet. With spec.autoscaling, each appears here with its reason."));
  fill("warnings", table([time, text("Warning")], warnings, "None."));
  fill("late", table(sampled, samples.late, "None."));
  fill("bad", table([...sampled, ["Why", "text", (s) => `${s.reason}\n${s.place}`]], samples.bad, "None."));
  fill("batches", table([
    ["Batch", "", (row) => whole(row.batch)], time,
    number("Rows in", "input_rows"), number("Rows out", "output_rows"),
    number("Late", "late_rows"), number("Bad", "bad_records"),
    number("Scheduling delay", "delay_s", span), number(isEpoch ? "Length" : "Processing", "duration_s", span),
    number("Of which checkpoint", "checkpoint_s", span),
    number("State rows", "state_rows"), number("Executors", "executors"),
  ], batches, "None yet."));
  fill("about", about);
  byId("query").hidden = !about;
}
