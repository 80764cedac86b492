// Figures as people read them.

const orDash = (format) => (value) => (value == null ? "–" : format(value));
const numbers = (options) => orDash(new Intl.NumberFormat("en", options).format);
const threeDigits = numbers({ maximumSignificantDigits: 3 });
const exactlyCompact = numbers({ notation: "compact", maximumSignificantDigits: 12 });
const clock = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });

export const whole = numbers({ maximumFractionDigits: 0 });
export const compact = numbers({ notation: "compact", maximumFractionDigits: 1 });
export const axisNumber = (value) =>
  (value && Math.abs(Math.log10(Math.abs(value))) > 14 ? value.toExponential() : exactlyCompact(value));
export const percent = (share) => `${Math.round(share * 100)}%`;
export const timeOfDay = (seconds) => clock.format(seconds * 1000);

export const span = orDash((seconds) => {
  if (seconds && seconds < 1) return `${threeDigits(Math.round(seconds * 1e4) / 10)} ms`;
  if (seconds < 120) return `${threeDigits(seconds)} s`;
  if (seconds < 7200) return `${whole(seconds / 60)} min`;
  return seconds < 172800 ? `${whole(seconds / 3600)} h` : `${whole(seconds / 86400)} days`;
});

export const bytes = orDash((size) => {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, size)) / 3));
  return `${threeDigits(size / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
});
