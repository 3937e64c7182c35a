// The flags of `launch` for workers on other machines.
import { group, option } from '../../options/option.js';
import { path, seconds, text, whole } from '../../options/values.js';
import { WORKER_OPTIONS } from '../../options/workers.js';

export const DEFAULT_COOLDOWN_MS = 10_000;

export const HOST_OPTIONS = group('Hosts', {
  hostDiscoveryScript: option(path('file'), 'a program that prints HOST:SLOTS, one a line'),
  slotsPerHost: option(whole('n', 1), 'for a line that has only a host', { default: 1 }),
  minWorkers: option(whole('n'), WORKER_OPTIONS.minWorkers.help),
  maxWorkers: option(whole('n'), WORKER_OPTIONS.maxWorkers.help),
  remoteShell: option(text('command'), 'in place of ssh, such as "kubectl exec -i {host} --"'),
  hostCooldownMs: option(seconds, 'after a failure, doubled for each in a row (default: 10)'),
});
