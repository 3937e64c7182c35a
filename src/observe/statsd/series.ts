// Holds measurements between flushes, so that recording one costs a lookup and an addition.
import { METRICS, type MetricName } from '../../core/stats.js';

const MAX_TAG_VALUES = 32;
const MAX_TAG_LENGTH = 64;
const MAX_TIMINGS = 16_384;
const OVERFLOW_TAG_VALUE = 'other';

/** One metric with one value of its tag. */
export interface Series {
  readonly name: MetricName;
  readonly kind: 'count' | 'gauge' | 'timing';
  readonly tag?: { key: string; value: string };
  /** A gauge's latest value, or a count's sum since the last flush. */
  value: number;
  timingsMs: number[];
}

/** Keeps only the characters that mean nothing in any StatsD dialect or in a Graphite path. */
export function safeTagValue(text: string): string {
  return text.slice(0, MAX_TAG_LENGTH).replace(/[^\w-]/g, '_') || '_';
}

function tagKeyOf(name: MetricName): string | undefined {
  const metric = METRICS[name];
  return 'tag' in metric ? metric.tag : undefined;
}

export class SeriesTable {
  private readonly byName = new Map<MetricName, Map<string | undefined, Series>>();

  constructor() {
    for (const name of Object.keys(METRICS) as MetricName[]) {
      this.byName.set(name, new Map());
      // A count starts at zero, so that a dashboard can tell "never happened" from "not reporting".
      if (METRICS[name].kind === 'count' && tagKeyOf(name) === undefined) this.record(name, 0);
    }
  }

  record(name: MetricName, value: number, tagValue?: string): void {
    const ofMetric = this.byName.get(name);
    if (ofMetric === undefined || !Number.isFinite(value)) return;
    const series = ofMetric.get(tagValue) ?? findOrAdd(ofMetric, name, tagValue);
    if (series.kind === 'gauge') series.value = value;
    else if (series.kind === 'count') series.value += value;
    else if (series.timingsMs.length < MAX_TIMINGS) series.timingsMs.push(value);
  }

  /** Hands over every series, then starts counts and timings afresh. Gauges stay, for a server that has restarted. */
  drain(send: (series: Readonly<Series>) => void): void {
    for (const ofMetric of this.byName.values()) {
      for (const series of ofMetric.values()) {
        send(series);
        if (series.kind === 'count') series.value = 0;
        series.timingsMs = [];
      }
    }
  }
}

function findOrAdd(ofMetric: Map<string | undefined, Series>, name: MetricName, tagValue?: string): Series {
  const key = tagKeyOf(name);
  const bounded = ofMetric.size < MAX_TAG_VALUES ? tagValue : OVERFLOW_TAG_VALUE;
  const id = key === undefined ? undefined : bounded;
  let series = ofMetric.get(id);
  if (series === undefined) {
    const tag = key === undefined || id === undefined ? undefined : { key, value: safeTagValue(id) };
    series = { name, kind: METRICS[name].kind, tag, value: 0, timingsMs: [] };
    ofMetric.set(id, series);
  }
  return series;
}
