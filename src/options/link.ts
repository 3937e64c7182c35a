// The flags of every command that has a peer. The link checks these values itself, since `Bridge` takes them too.
import { group, option } from './option.js';
import { bytes, logLevel, onOff, oneOf, path, seconds, text, whole } from './values.js';

const FLAG_ONLY = { isFlagOnly: true };
const RARE = { isRare: true };

export const FEDLEARNER_NAMES = "Fedlearner's names";

export const LINK_OPTIONS = group('Link', {
  role: option(oneOf('role', ['leader', 'follower']), 'the leader holds the labels'),
  peer: option(text('host:port'), 'where to dial; left out, this party only listens', { alias: 'peerAddr' }),
  listen: option(text('[host:]port'), 'default: 50051 for the leader, 50052 for the follower', {
    negation: 'only dial',
  }),
  tokenFile: option(path('file'), 'a secret that both parties share', FLAG_ONLY),
  tlsCert: option(path('file'), "this party's certificate; see fedbridge keygen", FLAG_ONLY),
  tlsKey: option(path('file'), 'its key', FLAG_ONLY),
  tlsCa: option(path('file'), "the peer's certificate, or a CA's", FLAG_ONLY),
  token: option(text('text'), 'the shared secret itself', { ...RARE, env: 'FEDBRIDGE_TOKEN' }),
  tlsServerName: option(text('name'), "the name in the peer's certificate", { ...RARE, ...FLAG_ONLY }),
  insecure: option(onOff, 'allow clear text beyond this machine', RARE),
  protocol: option(oneOf('name', ['auto', 'fedbridge', 'fedlearner']), 'default: auto', RARE),
  startTimeoutMs: option(seconds, 'how long to wait for the peer (default: 600)', RARE),
  heartbeatTimeoutMs: option(seconds, 'silence after which the peer is lost (default: 30)', RARE),
  receiveTimeoutMs: option(seconds, 'the longest wait for a tensor (default: 1200)', RARE),
  maxBufferedBytes: option(bytes, 'held in each direction (default: 64MiB)', RARE),
  maxTensorBytes: option(bytes, 'the largest tensor (default: 1GiB)', RARE),
});

export const WATCHING_OPTIONS = group('Watching', {
  statsd: option(text('url'), 'udp://HOST:PORT, file://PATH, stdout:// or stderr://', { env: 'FL_STATS_URL' }),
  statsdTags: option(oneOf('form', ['telegraf', 'dogstatsd', 'graphite', 'none']), '', {
    ...RARE,
    default: 'telegraf',
  }),
  logFormat: option(oneOf('form', ['text', 'json']), '', { ...RARE, default: 'text' }),
  logLevel: option(logLevel, logLevel.needs, { ...RARE, default: 'info', env: 'FL_LOG_LEVEL', alias: 'loglevel' }),
});

export const FEDLEARNER_LINK_OPTIONS = group(
  FEDLEARNER_NAMES,
  {
    localAddr: option(text('host:port'), 'its port is --listen'),
    applicationId: option(text('id'), 'the first part of the default token, and the job in metrics', {
      default: 'test_trainer',
      env: 'APPLICATION_ID',
    }),
    workerRank: option(whole('r'), "this worker's number, and the second part of the default token", { default: 0 }),
  },
  RARE,
);
