import { run } from '../support/cli.js';
import { faultProxy } from '../support/proxy.js';

/** A run that does not end. Its link is slow, so that it leaves the CPU to the commands that control it. */
export const endless = () => ({ align: 'ordered', epochs: 1_000_000, proxy: faultProxy({ rttMs: 20 }) });
export const statusOf = async ({ out }) => JSON.parse((await run(['status', out, '--json'])).stdout);
