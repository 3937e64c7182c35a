"""Prints the seconds that LightGBM takes for a tree on one thread, once the pooled rows are binned."""
import sys
import time

import lightgbm
import numpy

TREES = 20
path, (width, depth, bins) = sys.argv[1], map(int, sys.argv[2:])
rows = numpy.fromfile(path, numpy.float32).reshape(-1, 1 + width)
settings = dict(objective="binary", max_depth=depth, num_leaves=2**depth, max_bin=bins, num_threads=1, verbose=-1)
booster = lightgbm.Booster(settings, lightgbm.Dataset(rows[:, 1:], rows[:, 0], params=settings))
start = time.perf_counter()
for _ in range(TREES):
    booster.update()
print((time.perf_counter() - start) / TREES)
