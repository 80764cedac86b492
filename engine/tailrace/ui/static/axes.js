// An axis is { low, high, ticks }, and a tick is [value, text].

const [SECOND, MINUTE, HOUR, DAY] = [1e3, 6e4, 36e5, 864e5];
const TIME_STEPS = [
  ...[1, 2, 5, 10, 15, 30].flatMap((n) => [n * SECOND, n * MINUTE]),
  ...[1, 2, 3, 6, 12].map((n) => n * HOUR), DAY, 2 * DAY,
].sort((a, b) => a - b);

// The smallest of 1, 2 or 5 times a power of ten that is at least `least`.
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 5, 10].map((n) => n * power).find((step) => step >= least);
}

function multiples(step, low, high) {
  const first = Math.ceil(low / step);
  const length = Math.floor(high / step) - first + 1 || 0;
  // Rounding makes 3 * 0.1 read as 0.3, and adding 0 makes -0 read as 0.
  return Array.from({ length }, (_, n) => Number(((first + n) * step).toPrecision(15)) + 0);
}

// The range of the finite values, widened by `least` if it is a single value.
export function extent(values, least) {
  const finite = values.filter(Number.isFinite);
  const [low, high] = [Math.min, Math.max].map((pick) => finite.reduce((a, b) => pick(a, b), finite[0] ?? 0));
  const pad = Math.max(least, Math.abs(low) * 1e-9);
  return high - low > Math.abs(low) * 1e-12 ? [low, high] : [low - pad, high + pad];
}

export function numberAxis([low, high], count, format, leastStep = 0) {
  const step = Math.max(leastStep, roundStep(high / count - low / count));
  return { low, high, ticks: multiples(step, low, high).map((value) => [value, format(value)]) };
}

// Values are clock times, as milliseconds since 1970-01-01 00:00 on that clock.
export function timeAxis([low, high], count, withDate) {
  const least = (high - low) / count;
  const step = TIME_STEPS.find((each) => each >= least) ?? roundStep(least / DAY) * DAY;
  const ticks = multiples(step, low, high).map((value) => {
    const [date, time = ""] = new Date(value).toJSON()?.split("T") ?? [""];
    const clock = time.slice(0, step < MINUTE ? 8 : 5);
    return [value, step >= DAY ? date : withDate ? `${date} ${clock}` : clock];
  });
  return { low, high, ticks };
}

// Values are positions in `names`.
export function categoryAxis(names, count) {
  const every = Math.ceil(names.length / count);
  return { low: 0, high: names.length - 1, ticks: [...names.entries()].filter(([n]) => n % every === 0) };
}
