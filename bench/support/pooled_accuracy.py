"""Prints LightGBM's test score as JSON, from both parties' columns and from the leader's alone. See ../accuracy.js."""
import csv
import gzip
import json
import sys

import lightgbm
import numpy

FITS = 3
folder = json.loads(sys.argv[1])


def read(name):
    with gzip.open(f"{folder}/{name}.csv.gz", "rt", newline="") as file:
        return {row.pop("id"): row for row in csv.DictReader(file)}


def joined(suffix):
    leader, follower = read("leader" + suffix), read("follower" + suffix)
    return [{**row, **{"follower_" + name: cell for name, cell in follower[key].items()}}
            for key, row in leader.items() if key in follower]


def encode(cells):
    """The column as numbers, and whether they stand for categories."""
    try:
        return [float(cell.strip() or "nan") for cell in cells], False
    except ValueError:
        return numpy.unique(cells, return_inverse=True)[1], True


training, test = joined(""), joined("-test")
rows, count = training + test, len(training)
labels = numpy.array([float(row.pop("y")) for row in rows])
is_binary = len(set(labels)) == 2


def score(predicted):
    actual = labels[count:]
    if not is_binary:
        return numpy.sqrt(numpy.mean((predicted - actual) ** 2))
    return numpy.mean(numpy.sign(predicted[actual == 1, None] - predicted[actual == 0]) + 1) / 2


def mean_score(names):
    columns, is_category = zip(*(encode([row[name] for row in rows]) for name in names))
    values, categories = numpy.column_stack(columns), numpy.flatnonzero(is_category).tolist()
    settings = dict(objective="binary" if is_binary else "regression", num_threads=1, verbose=-1)
    scores = []
    for seed in range(FITS):
        parts = numpy.split(numpy.random.default_rng(seed).permutation(count), [count // 5])
        valid, train = (lightgbm.Dataset(values[part], labels[part], categorical_feature=categories) for part in parts)
        stopping = lightgbm.early_stopping(30, verbose=False)
        model = lightgbm.train(settings, train, 3000, [valid], callbacks=[stopping])
        scores.append(score(model.predict(values[count:])))
    return numpy.mean(scores)


alone = [name for name in rows[0] if not name.startswith("follower_")]
print(json.dumps({"pooled": mean_score(list(rows[0])), "alone": mean_score(alone)}))
