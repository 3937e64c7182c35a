"""Runs one party's fedbridge workers on a Ray cluster, with an actor for each.

    python launch.py --workers 4 -- train --role follower --no-listen --peer bank.example:51000 ...

RAY_ADDRESS names the cluster. Every node needs Linux, fedbridge and the directory that this script is run from.
"""

import argparse
import ctypes
import os
import random
import secrets
import signal
import socket
import subprocess
import sys

import ray
from ray.util.placement_group import placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

# The variables that a job reads. The workers get them from this process.
JOB_VARIABLES = ("FEDBRIDGE_", "FL_", "EGRESS_", "APPLICATION_ID")
# How long the other workers get to hear that the job is over, and to tell the peer.
GRACE_SECONDS = 5
EXIT_TRY_AGAIN = 138
PR_SET_PDEATHSIG = 1


@ray.remote
class Worker:
    def free_address(self):
        host = ray.util.get_node_ip_address()
        for port in random.sample(range(20000, 30000), 50):
            with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
                if probe.connect_ex((host, port)) != 0:
                    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        raise OSError("No port from 20000 to 29999 is free.")

    def run(self, command, cwd, variables):
        """Gives the exit code and the standard output. Ray brings the log to the driver by itself."""
        prctl = ctypes.CDLL(None).prctl
        try:
            ended = subprocess.run(
                command,
                cwd=cwd,
                env={**os.environ, **variables},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                text=True,
                # If this actor is killed, Linux stops the worker.
                preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGTERM),
            )
        except OSError as error:
            return 2, f"error: Cannot start fedbridge on {socket.gethostname()}: {error}\n"
        return (128 - ended.returncode if ended.returncode < 0 else ended.returncode), ended.stdout


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workers", type=int, required=True)
    parser.add_argument("--cpus-per-worker", type=float, default=1, help="default: 1")
    parser.add_argument("--start-timeout", type=float, default=600, help="seconds to wait for the CPUs; default: 600")
    parser.add_argument("--fedbridge", default="fedbridge", help="the program's path on the nodes")
    parser.add_argument("command", nargs="+", help="train or predict, with its flags")
    options = parser.parse_args()
    if options.workers < 1 or options.cpus_per_worker <= 0:
        parser.error("--workers and --cpus-per-worker must be above 0")
    return options


def run_workers(options):
    ray.init(address=os.environ.get("RAY_ADDRESS", "auto"))
    # All the CPUs are reserved at once, so that two jobs cannot each hold half and wait for the rest.
    group = placement_group([{"CPU": options.cpus_per_worker}] * options.workers)
    if not group.wait(options.start_timeout):
        wanted = f"{options.workers} workers of {options.cpus_per_worker:g} CPUs each"
        print(f"error: Ray had no room for {wanted} within {options.start_timeout:g} s.", file=sys.stderr)
        return EXIT_TRY_AGAIN
    placed = Worker.options(num_cpus=options.cpus_per_worker, scheduling_strategy=PlacementGroupSchedulingStrategy(group))
    workers = [placed.remote() for _ in range(options.workers)]

    # The token is an argument of the call, since Ray's dashboard shows a runtime environment.
    variables = {name: value for name, value in os.environ.items() if name.startswith(JOB_VARIABLES)}
    variables["FEDBRIDGE_CLUSTER_TOKEN"] = secrets.token_hex(32)
    # `fedbridge launch` starts its worker again after a crash.
    command = [options.fedbridge, "launch", "--", *options.command, "--workers", str(options.workers)]
    command += ["--master-addr", ray.get(workers[0].free_address.remote())]
    runs = [
        worker.run.remote([*command, "--worker-rank", str(rank)], os.getcwd(), variables)
        for rank, worker in enumerate(workers)
    ]

    pending = runs
    while True:
        [ended], pending = ray.wait(pending)
        if ended == runs[0] or ray.get(ended)[0] != 0:
            break
    others = ray.wait(pending, num_returns=len(pending), timeout=GRACE_SECONDS)[0] if pending else []
    results = ray.get([ended, *others])
    print("".join(output for _, output in results), end="")
    codes = [code for code, _ in results]
    # One worker's wrong input is the cause of another's failure, whichever of them exits first.
    return 2 if codes[0] == 1 and 2 in codes else codes[0]


if __name__ == "__main__":
    try:
        sys.exit(run_workers(parse_arguments()))
    except ray.exceptions.RayActorError as lost:
        print(f"error: Ray lost a worker. The same command, without --fresh, resumes the run.\n{lost}", file=sys.stderr)
        sys.exit(EXIT_TRY_AGAIN)
