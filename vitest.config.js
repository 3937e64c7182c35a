import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    include: ['test/**/*.test.ts'],
    exclude: ['test/servers/**'],
    // Node takes a tenth of a second to read extra certificates, in each of the hundreds of processes that tests start.
    env: { ORT_DISABLE_TELEMETRY: '1', NODE_EXTRA_CA_CERTS: '' },
    testTimeout: 120_000,
    hookTimeout: 120_000,
    // On two cores, a third fills the time that the others spend waiting.
    maxWorkers: 3,
  },
});
