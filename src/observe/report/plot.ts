// Lines and dots on two linear axes, as inline SVG.
import type { Point } from './curve.js';
import { markup, type Markup } from './markup.js';

const WIDTH = 440;
const HEIGHT = 270;
const AREA = { left: 58, right: WIDTH - 18, top: 10, bottom: HEIGHT - 42 };
const TICK_INTERVALS = 5;
const MAX_DOTS = 1000;
/** Beyond this, the arithmetic of an axis overflows. */
const MAX_MAGNITUDE = 1e300;

export interface Trace {
  label: string;
  /** Its class in the style sheet. */
  look: 'faint' | 'training' | 'validation' | 'reference' | 'dots';
  points: Point[];
}

export interface PlotOptions {
  xLabel: string;
  yLabel: string;
  traces: Trace[];
  /** A place on the x axis to point out. */
  mark?: { x: number; label: string };
  /** For shares, whose small differences a tight y axis would blow up. */
  startsAtZero?: boolean;
}

interface Axis {
  ticks: { value: number; text: string }[];
  place(value: number): number;
}

export function isDrawable([x, y]: Point): boolean {
  return Math.abs(x) < MAX_MAGNITUDE && Math.abs(y) < MAX_MAGNITUDE;
}

/** Gives nothing when there is nothing to draw. */
export function plot({ xLabel, yLabel, traces: given, mark, startsAtZero }: PlotOptions): Markup | undefined {
  const traces = given
    .map((trace) => ({ ...trace, points: thinned(trace.points.filter(isDrawable)) }))
    .filter(({ points }) => points.length > 0);
  if (traces.every(({ look }) => look === 'reference')) return undefined;
  const all = traces.flatMap(({ points }) => points);
  const x = axis(
    all.map((point) => point[0]),
    AREA.left,
    AREA.right,
  );
  const y = axis([...all.map((point) => point[1]), ...(startsAtZero ? [0] : [])], AREA.bottom, AREA.top);
  return markup`<svg viewBox="0 0 ${WIDTH} ${HEIGHT}" role="img" aria-label="${yLabel} against ${xLabel}">
${grid(x, y)}
<text x="${(AREA.left + AREA.right) / 2}" y="${HEIGHT - 6}" text-anchor="middle">${xLabel}</text>
<text transform="translate(11 ${(AREA.top + AREA.bottom) / 2}) rotate(-90)" text-anchor="middle">${yLabel}</text>
${mark && markup`<path class="mark" d="M${x.place(mark.x)} ${AREA.top}V${AREA.bottom}"/>`}
${traces.map((trace) => draw(trace, x, y))}
</svg><p class="legend">${traces.map(({ look, label }) => markup`<span><i class="${look}"></i>${label}</span>`)}${
    mark && markup`<span><i class="mark"></i>${mark.label}</span>`
  }</p>`;
}

function thinned(points: Point[]): Point[] {
  const stride = Math.ceil(points.length / MAX_DOTS);
  return points.filter((_, index) => index % stride === 0 || index === points.length - 1);
}

function draw({ look, points }: Trace, x: Axis, y: Axis): Markup {
  const places = points.map((point) => markup`${x.place(point[0])} ${y.place(point[1])}`);
  // A stroke of no length shows as a dot, given round caps.
  if (look === 'dots' || points.length === 1) {
    return markup`<path class="trace ${look} dotted" d="${places.map((place) => markup`M${place}h0`)}"/>`;
  }
  return markup`<polyline class="trace ${look}" points="${places.map((place) => markup`${place} `)}"/>`;
}

function grid(x: Axis, y: Axis): Markup[] {
  const rows = y.ticks.map(({ value, text }) => {
    const label = markup`<text x="${AREA.left - 7}" y="${y.place(value) + 4}" text-anchor="end">${text}</text>`;
    return markup`<path class="grid" d="M${AREA.left} ${y.place(value)}H${AREA.right}"/>${label}`;
  });
  const columns = x.ticks.map(
    ({ value, text }) =>
      markup`<text x="${x.place(value)}" y="${AREA.bottom + 17}" text-anchor="middle">${text}</text>`,
  );
  return [...rows, ...columns];
}

/** Spans the values with ticks at 1, 2 or 5 times a power of ten. */
function axis(values: number[], fromPixel: number, toPixel: number): Axis {
  let [low, high] = [Math.min(...values), Math.max(...values)];
  if (high - low <= Math.abs(high) * 1e-9 + 1 / MAX_MAGNITUDE) {
    const margin = Math.abs(high) > 1e-9 ? Math.abs(high) / 10 : 1;
    [low, high] = [low - margin, high + margin];
  }
  const roughGap = (high - low) / TICK_INTERVALS;
  const power = 10 ** Math.floor(Math.log10(roughGap));
  const gap = power * ([1, 2, 5].find((factor) => factor * power * 1.25 >= roughGap) ?? 10);
  const first = Math.floor(low / gap + 1e-9);
  const intervals = Math.ceil(high / gap - 1e-9) - first;
  const ticks = Array.from({ length: intervals + 1 }, (_, index) => (first + index) * gap);
  return {
    ticks: ticks.map((value) => ({ value, text: tickText(value, gap) })),
    place: (value) => fromPixel + ((value / gap - first) / intervals) * (toPixel - fromPixel),
  };
}

function tickText(value: number, gap: number): string {
  if (value === 0) return '0';
  if (gap < 1e-5 || gap >= 1e13) return value.toExponential(1);
  if (gap >= 1000) return value.toLocaleString('en-US', { notation: 'compact', maximumSignificantDigits: 6 });
  const digits = Math.max(0, -Math.floor(Math.log10(gap) + 1e-9));
  return value.toLocaleString('en-US', { minimumFractionDigits: digits, maximumFractionDigits: digits });
}
