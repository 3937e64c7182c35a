// Configuration for the npm `statsd` daemon. `start.sh` sets the variables.
module.exports = {
  address: '127.0.0.1',
  port: Number(process.env.STATSD_PORT),
  mgmt_address: '127.0.0.1',
  mgmt_port: Number(process.env.STATSD_ADMIN_PORT),
  graphiteHost: '127.0.0.1',
  graphitePort: Number(process.env.CARBON_PORT),
  flushInterval: 1000 * Number(process.env.FLUSH_SECONDS),

  // The dashboard relies on the rest.
  graphite: { legacyNamespace: false },
  // Otherwise the daemon repeats a dead job's gauges for ever, and the job looks alive.
  deleteIdleStats: true,
  percentThreshold: [95],
  calculatedTimerMetrics: ['count', 'median', 'upper_percent'],
};
