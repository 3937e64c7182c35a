import { defineConfig } from 'vitest/config';

/** The folders of test/ that `npm test` leaves out. `vitest run --mode NAME` runs one. */
const SLOW_SUITES = ['soak', 'servers', 'releases'];

export default defineConfig(({ mode }) => ({
  test: {
    include: [SLOW_SUITES.includes(mode) ? `test/${mode}/**/*.test.ts` : 'test/**/*.test.ts'],
    exclude: SLOW_SUITES.filter((suite) => suite !== mode).map((suite) => `test/${suite}/**`),
    // Node takes a tenth of a second to read extra certificates, in each of the hundreds of processes that tests start.
    // The release tests keep them, since npm may need them to reach its registry.
    env: { ORT_DISABLE_TELEMETRY: '1', ...(mode !== 'releases' && { NODE_EXTRA_CA_CERTS: '' }) },
    testTimeout: 120_000,
    hookTimeout: 120_000,
    // On two cores, a third fills the time that the others spend waiting.
    maxWorkers: mode === 'servers' ? 1 : 3,
    // Test files share a process, so that the source is loaded and compiled once. Each test undoes what it changes.
    isolate: false,
    restoreMocks: true,
    unstubEnvs: true,
  },
}));
