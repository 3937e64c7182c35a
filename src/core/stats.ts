/** Every metric that fedbridge reports. A `tag` is the one tag that the metric carries beside the job's own. */
export const METRICS = {
  'channel.status': { kind: 'gauge', help: 'State of the channel: 4 is ready, 9 done, 10 failed' },
  'channel.call_timing': { kind: 'timing', help: 'Duration of a connect, heartbeat or close call, ms' },
  'channel.call_error': { kind: 'count', help: 'Control calls that failed' },
  'channel.round_trip': { kind: 'gauge', help: 'Round trip of the latest heartbeat, ms' },
  'channel.reconnects': { kind: 'count', help: 'Streams opened again after a cut or a silence' },
  'channel.resends': { kind: 'count', help: 'Messages sent again' },
  'channel.duplicates': { kind: 'count', help: 'Messages received again, and dropped' },
  'channel.queue_messages': { kind: 'gauge', help: 'Messages that the peer has not acknowledged' },
  'channel.queue_bytes': { kind: 'gauge', help: 'Bytes that the peer has not acknowledged' },
  'channel.bytes_sent': { kind: 'count', help: 'Bytes of tensors sent' },
  'channel.bytes_received': { kind: 'count', help: 'Bytes of tensors received' },
  'trainer.bridge.iterator_step': { kind: 'gauge', help: 'Last committed iteration' },
  'trainer.bridge.iterator_timing': { kind: 'timing', help: 'From start to commit of an iteration, ms' },
  'trainer.bridge.receive_timing': { kind: 'timing', help: 'Wait for one tensor, ms', tag: 'bridge_receive_name' },
  'trainer.step': { kind: 'gauge', help: 'Last finished training step' },
  'trainer.epoch': { kind: 'gauge', help: 'Current epoch' },
  'trainer.loss': { kind: 'gauge', help: 'Training loss of the latest batch (leader)' },
  'trainer.valid': { kind: 'gauge', help: 'Latest validation loss, auc, accuracy or rmse (leader)', tag: 'metric' },
  'trainer.leak': {
    kind: 'gauge',
    help: 'AUC with which the norm or the direction of gradients gives labels away (leader)',
    tag: 'metric',
  },
  'trainer.rows_per_second': { kind: 'gauge', help: 'Training rows a second' },
  'trainer.compute_ms': { kind: 'count', help: 'Time that steps spent computing here, ms' },
  'trainer.wait_ms': { kind: 'count', help: 'Time that steps spent waiting for the peer, ms' },
  'trainer.checkpoint_age': { kind: 'gauge', help: 'Seconds since the last checkpoint, or since training began' },
  'trainer.resumes': { kind: 'count', help: 'Times that the run went back to a checkpoint' },
  'serve.latency': { kind: 'timing', help: 'Time to answer a scoring request, ms' },
  'serve.requests': { kind: 'count', help: 'Scoring requests answered', tag: 'status' },
  'serve.available': { kind: 'gauge', help: '1 while the leader can score, and otherwise 0' },
  'serve.lookups': { kind: 'count', help: 'Lookups: ok, failed, timeout or faulty (follower)', tag: 'outcome' },
  'serve.lookup_latency': { kind: 'timing', help: 'Duration of a lookup, ms (follower)' },
  'serve.reloads': { kind: 'count', help: 'Reloads: ok or refused', tag: 'outcome' },
  'serve.drifted_columns': { kind: 'gauge', help: "How many of this party's columns differ from training" },
  'serve.drift': { kind: 'gauge', help: '1 while a column differs from training, and 0 afterwards', tag: 'column' },
  'server.jobs': { kind: 'gauge', help: 'Jobs that are awaiting-approval, queued or running', tag: 'state' },
  'server.ended': { kind: 'count', help: 'Jobs that ended: done, failed, cancelled or rejected', tag: 'state' },
  'server.queue_wait': { kind: 'timing', help: "From a job's submission to its first start, ms" },
  'server.restarts': { kind: 'count', help: 'Times that a job was started again' },
  'server.reserved_bytes': { kind: 'gauge', help: 'Memory that is reserved for jobs' },
  'server.linked': { kind: 'gauge', help: "1 while the peer's server is connected, and otherwise 0" },
  'process.cpu_percent': { kind: 'gauge', help: 'CPU used by the process, where 100 is one core' },
  'process.memory_bytes': { kind: 'gauge', help: 'Resident memory of the process' },
} as const satisfies Record<string, { kind: 'count' | 'gauge' | 'timing'; help: string; tag?: string }>;

export type MetricName = keyof typeof METRICS;

/** Where measurements go. It is called on the hot path, so it must be quick and must not throw. */
export interface Stats {
  record(name: MetricName, value: number, tagValue?: string): void;
}

export const noStats: Stats = { record: () => {} };
