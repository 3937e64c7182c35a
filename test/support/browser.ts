import { execFileSync } from 'node:child_process';
import { chromium } from 'playwright-core';

/** Set CHROMIUM if it is not on the PATH. */
export function launchChromium() {
  const executablePath = process.env.CHROMIUM ?? execFileSync('which', ['chromium'], { encoding: 'utf8' }).trim();
  const args = ['--disable-gpu', '--disable-quic', '--disable-background-networking', '--disable-component-update'];
  return chromium.launch({ executablePath, args });
}
