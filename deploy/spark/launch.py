"""Runs one party's fedbridge workers in a Spark barrier stage, with a task for each.

    spark-submit launch.py --workers 4 -- train --role follower --no-listen --peer bank.example:51000 ...

Every executor needs Linux, fedbridge and the directory that this script is run from. A barrier stage needs a free slot
for every task at once, and spark.dynamicAllocation.enabled=false.
"""

import argparse
import collections
import ctypes
import os
import random
import re
import secrets
import signal
import socket
import subprocess
import sys
import time

from py4j.protocol import Py4JJavaError
from pyspark import BarrierTaskContext, SparkContext

# The variables that a job reads. The workers get them from this process.
JOB_VARIABLES = ("FEDBRIDGE_", "FL_", "EGRESS_", "APPLICATION_ID")
# How long the other workers get to hear of a failure, and to tell the peer, before Spark kills them.
GRACE_SECONDS = 5
KEPT_LINES = 20
EXIT_TRY_AGAIN = 138
PR_SET_PDEATHSIG = 1


def free_address(host):
    for port in random.sample(range(20000, 30000), 50):
        try:
            socket.create_connection((host.strip("[]"), port), timeout=1).close()
        except OSError:
            return f"{host}:{port}"
    raise OSError("No port from 20000 to 29999 is free.")


def run_process(command, cwd, variables):
    """Gives the exit code and the last lines of output. All of the output goes to the executor's log."""
    prctl = ctypes.CDLL(None).prctl
    try:
        process = subprocess.Popen(
            command,
            cwd=cwd,
            env={**os.environ, **variables},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            # If Spark kills this task, Linux stops the worker.
            preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGTERM),
        )
    except OSError as error:
        return 2, [f"Cannot start fedbridge: {error}"]
    lines = collections.deque([""], KEPT_LINES)
    for line in process.stdout:
        sys.stderr.write(line)
        lines.append(line)
    code = process.wait()
    return (128 - code if code < 0 else code), list(lines)


def run_task(command, cwd, variables):
    context = BarrierTaskContext.get()
    rank = context.partitionId()
    host = context.getTaskInfos()[rank].address.rsplit(":", 1)[0]
    master_address = max(context.allGather(free_address(host) if rank == 0 else ""))
    code, lines = run_process([*command, "--worker-rank", str(rank), "--master-addr", master_address], cwd, variables)
    if code == 0:
        return lines if rank == 0 else []
    # One worker's wrong input is the cause of another's failure, so that one is the first to tell Spark.
    time.sleep(GRACE_SECONDS if code == 2 else 2 * GRACE_SECONDS)
    raise RuntimeError(f"Rank {rank} on {host} exited with {code}: {lines[-1].strip()}")


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workers", type=int, required=True)
    parser.add_argument("--fedbridge", default="fedbridge", help="the program's path on the executors")
    parser.add_argument("command", nargs="+", help="train or predict, with its flags")
    options = parser.parse_args()
    if options.workers < 1:
        parser.error("--workers must be above 0")
    return options


def run_workers(options):
    # The token travels inside the task, since Spark's UI and command lines show the configuration.
    variables = {name: value for name, value in os.environ.items() if name.startswith(JOB_VARIABLES)}
    variables["FEDBRIDGE_CLUSTER_TOKEN"] = secrets.token_hex(32)
    # `fedbridge launch` starts its worker again after a crash.
    command = [options.fedbridge, "launch", "--", *options.command, "--workers", str(options.workers)]
    cwd = os.getcwd()
    with SparkContext(appName="fedbridge") as spark:
        stage = spark.parallelize(range(options.workers), options.workers).barrier()
        try:
            print("".join(stage.mapPartitions(lambda _: run_task(command, cwd, variables)).collect()), end="")
            return 0
        except Py4JJavaError as error:
            cause = error.java_exception.getMessage()
    failure = re.search(r"Rank \d+ on \S+ exited with (\d+): .*", cause)
    print(f"error: {failure[0] if failure else cause}", file=sys.stderr)
    return int(failure[1]) if failure else EXIT_TRY_AGAIN


if __name__ == "__main__":
    sys.exit(run_workers(parse_arguments()))
