// Tests that need programs beyond Node. `.ci/run` installs them.
import { defineConfig } from 'vitest/config';
import base from './vitest.config.js';

export default defineConfig({
  test: { ...base.test, include: ['test/servers/**/*.test.ts'], exclude: [], maxWorkers: 1 },
});
