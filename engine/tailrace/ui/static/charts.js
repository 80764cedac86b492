// Line, scatter and bar charts in SVG. A chart is drawn only while it is on the screen.
//
// A figure is { kind, series, xAxis, yAxis, legend, limit }. Its kind is line, area, step, scatter or bar.
// xAxis makes an axis from the plot's width, and yAxis from the values that are shown.
// A series is { name, points }. A point is { x, y, tip }, where tip() gives the text to show on hover.

import { make, svg } from "./dom.js";

export const MOST_SERIES = 10; // style.css has a colour for each.
const MARGIN = { top: 8, right: 12, bottom: 22 };
const [LETTER_PX, MOST_MARKERS] = [6.5, 60];

const charts = new WeakMap();
const onScreen = new IntersectionObserver((entries) => entries.forEach(({ target, isIntersecting }) => {
  charts.get(target).isVisible = isIntersecting;
  render(charts.get(target));
}));
const onResize = new ResizeObserver((entries) => entries.forEach(({ target }) => render(charts.get(target))));

export function chartCard(title) {
  const [note, legend, element] = [make("span", "dim"), make("div", "legend"), make("div", "chart")];
  const [plot, tip] = [svg("svg", { role: "img", "aria-label": title }), make("div", "tip")];
  const card = make("section", "card", make("h2", "", title, note), legend, element);
  const chart = { card, note, legend, element, plot, tip, hidden: new Set(), spots: [] };
  tip.hidden = true;
  element.append(plot, tip);
  element.addEventListener("pointermove", ({ clientX, clientY }) => {
    const { left, top } = element.getBoundingClientRect();
    chart.pointer = { x: clientX - left, y: clientY - top };
    showTip(chart);
  });
  element.addEventListener("pointerleave", () => showTip(Object.assign(chart, { pointer: null })));
  charts.set(element, chart);
  [onScreen, onResize].forEach((observer) => observer.observe(element));
  return chart;
}

export function discard({ card, element }) {
  [onScreen, onResize].forEach((observer) => observer.unobserve(element));
  card.remove();
}

export function draw(chart, figure) {
  chart.figure = figure;
  showLegend(chart);
  render(chart);
}

// A click on a series' name hides or shows it. Unchanged buttons stay, and keep the focus.
function showLegend(chart) {
  const names = chart.figure.legend ? chart.figure.series.map(({ name }) => name) : [];
  if (JSON.stringify(names) === chart.legendKey) return;
  chart.legendKey = JSON.stringify(names);
  chart.legend.replaceChildren(...names.map((name, n) => {
    const button = make("button", `key series-${n}`, name);
    button.classList.toggle("off", chart.hidden.has(name));
    button.addEventListener("click", () => {
      chart.hidden[button.classList.toggle("off") ? "add" : "delete"](name);
      render(chart);
    });
    return button;
  }));
}

function render(chart) {
  const { figure, element: { clientWidth: width, clientHeight: height } } = chart;
  if (!chart.isVisible || !figure || !width) return;
  const series = figure.series.map((each, colour) => ({ ...each, colour })).filter(({ name }) => !chart.hidden.has(name));
  const yAxis = figure.yAxis(series.flatMap(({ points }) => points.map(({ y }) => y)));
  const left = 12 + LETTER_PX * Math.max(3, ...yAxis.ticks.map(([, text]) => text.length));
  const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
  const xAxis = figure.xAxis(right - left);
  const gap = figure.kind === "bar" ? smallestGap(series) : 0;
  const toX = scale(xAxis.low - gap / 2, xAxis.high + gap / 2, left, right);
  const toY = scale(yAxis.low, yAxis.high, bottom, MARGIN.top);
  const barWidth = (0.8 * (toX(xAxis.low + gap) - toX(xAxis.low))) / series.length;
  const placed = series.map(({ points }, n) => points.map(({ x, y, tip }) =>
    ({ x: toX(x) + (n - (series.length - 1) / 2) * barWidth, y: toY(y ?? NaN), tip })));
  const rule = (value, name) => svg("line", { class: name, x1: left, x2: right, y1: toY(value), y2: toY(value) });
  chart.spots = placed.flat().filter(isPlaced);
  chart.plot.replaceChildren(
    ...yAxis.ticks.flatMap(([value, text]) =>
      [rule(value, "grid"), svg("text", { class: "y-tick", x: left - 6, y: toY(value) + 4 }, text)]),
    ...(chart.spots.length ? xAxis.ticks : []).map(([value, text]) => {
      const half = (text.length * LETTER_PX) / 2;
      return svg("text", { class: "x-tick", x: Math.max(half, Math.min(toX(value), width - half)), y: height - 6 }, text);
    }),
    ...(figure.limit < yAxis.high ? [rule(figure.limit, "limit")] : []),
    ...placed.map((points, n) =>
      svg("g", { class: `series-${series[n].colour}` }, ...marks(figure.kind, points, toY(0), barWidth))));
  showTip(chart);
}

const scale = (low, high, from, to) => (value) => from + (high > low ? (value - low) / (high - low) : 0.5) * (to - from);
const isPlaced = ({ x, y }) => Number.isFinite(x + y);

function smallestGap(series) {
  const xs = [...new Set(series.flatMap(({ points }) => points.map(({ x }) => x)))].filter(Number.isFinite);
  const gaps = xs.sort((a, b) => a - b).slice(1).map((x, n) => x - xs[n]);
  return gaps.reduce((a, b) => Math.min(a, b), gaps[0] ?? 1);
}

function marks(kind, points, zero, barWidth) {
  const known = points.filter(isPlaced);
  const dots = () => known.map(({ x, y }) => svg("circle", { cx: x, cy: y, r: 3 }));
  if (kind === "scatter") return dots();
  if (kind === "bar") {
    return known.map(({ x, y }) => svg("rect",
      { x: x - barWidth / 2, width: Math.max(1, barWidth), y: Math.min(y, zero), height: Math.abs(y - zero) }));
  }
  // A missing value breaks the line.
  const pieces = [[]];
  points.forEach((point) => (isPlaced(point) ? pieces.at(-1).push(point) : pieces.push([])));
  const onward = ({ x, y }) => (kind === "step" ? `H${x}V${y}` : `L${x} ${y}`);
  const lines = pieces.filter((piece) => piece.length).flatMap((piece) => {
    const d = `M${piece[0].x} ${piece[0].y}${piece.map(onward).join("")}`;
    const line = svg("path", { class: "line", d });
    return kind === "line" ? [line] : [svg("path", { class: "area", d: `${d}V${zero}H${piece[0].x}Z` }), line];
  });
  return kind === "line" && known.length <= MOST_MARKERS ? [...lines, ...dots()] : lines;
}

// The tip describes the point nearest to the pointer, where distance across counts for more.
function showTip({ element, tip, pointer, spots }) {
  tip.hidden = !pointer || !spots.length;
  if (tip.hidden) return;
  const distance = ({ x, y }) => 20 * Math.abs(x - pointer.x) + Math.abs(y - pointer.y);
  const spot = spots.reduce((a, b) => (distance(b) < distance(a) ? b : a));
  tip.textContent = spot.tip();
  const [maxLeft, maxTop] = [element.clientWidth - tip.offsetWidth, element.clientHeight - tip.offsetHeight];
  tip.style.left = `${Math.max(0, spot.x + 8 < maxLeft ? spot.x + 8 : spot.x - 8 - tip.offsetWidth)}px`;
  tip.style.top = `${Math.max(0, Math.min(spot.y, maxTop))}px`;
}
