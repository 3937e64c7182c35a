#!/usr/bin/env bash
# Runs StatsD and Graphite on loopback until interrupted, with their data in DIR.
# Needs Debian's graphite-carbon and graphite-web, and npm's statsd on the PATH.
set -euo pipefail

mkdir -p "${1:?usage: start.sh DIR}"/{whisper,log/webapp}
dir=$(realpath "$1")
export STATSD_PORT=${STATSD_PORT:-8125} STATSD_ADMIN_PORT=${STATSD_ADMIN_PORT:-8126}
export CARBON_PORT=${CARBON_PORT:-2003} CARBON_QUERY_PORT=${CARBON_QUERY_PORT:-7002}
export GRAPHITE_PORT=${GRAPHITE_PORT:-8085} FLUSH_SECONDS=${FLUSH_SECONDS:-10}

cat >"$dir/carbon.conf" <<CONF
[cache]
STORAGE_DIR = $dir
CONF_DIR = $dir
LINE_RECEIVER_INTERFACE = 127.0.0.1
LINE_RECEIVER_PORT = $CARBON_PORT
CACHE_QUERY_INTERFACE = 127.0.0.1
CACHE_QUERY_PORT = $CARBON_QUERY_PORT
PICKLE_RECEIVER_PORT = 0
# Carbon registers tags with graphite-web. The dashboard finds no series without that.
GRAPHITE_URL = http://127.0.0.1:$GRAPHITE_PORT
TAG_UPDATE_INTERVAL = 6
LOG_UPDATES = False
LOG_CACHE_HITS = False
LOG_CACHE_QUEUE_SORTS = False
LOG_LISTENER_CONN_SUCCESS = False
CONF

# The finest interval must be StatsD's, or Graphite keeps only the last flush of each.
printf '[all]\npattern = .*\nretentions = %ss:1d,1m:30d\n' "$FLUSH_SECONDS" >"$dir/storage-schemas.conf"
printf '[all]\npattern = .*\nxFilesFactor = 0\naggregationMethod = average\n' >"$dir/storage-aggregation.conf"

cat >"$dir/fedbridge_graphite.py" <<CONF
import secrets
SECRET_KEY = secrets.token_hex()
ALLOWED_HOSTS = ['127.0.0.1', 'localhost']
CARBONLINK_HOSTS = ['127.0.0.1:$CARBON_QUERY_PORT']
CONF
export PYTHONPATH=$dir GRAPHITE_SETTINGS_MODULE=fedbridge_graphite GRAPHITE_STORAGE_DIR=$dir GRAPHITE_CONF_DIR=$dir
graphite-manage migrate --run-syncdb --verbosity 0

trap 'kill $(jobs -p) 2>/dev/null; wait' EXIT
graphite-manage runserver --noreload "127.0.0.1:$GRAPHITE_PORT" &
carbon-cache --config "$dir/carbon.conf" --nodaemon start &
statsd "$(dirname "$0")/statsd.cjs" &
# When one of the three ends, so do the others.
wait -n
