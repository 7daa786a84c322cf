"""A program for Petastorm's converter, in the shape of its documented example: ML vectors, a random split, training
for a number of steps on the endless loader, evaluation for one epoch, the same again inside a Spark task, and
deletion. Tests run it as it is, and with the import changed."""

import torch
from petastorm.spark import SparkDatasetConverter, make_spark_converter
from pyspark.ml.linalg import Vectors


def run(spark, cache_url):
    spark.conf.set(SparkDatasetConverter.PARENT_CACHE_DIR_URL_CONF, cache_url)
    rows = [
        (n, float(n % 2), Vectors.sparse(4, {n % 2: 1.0, 3: n / 300}), n % 3 == 0, [n / 7, 1.0], n % 100, n % 100)
        for n in range(300)
    ]
    df = spark.createDataFrame(rows, ["id", "label", "features", "flag", "pair", "small", "tiny"])
    df = df.withColumn("small", df.small.cast("short")).withColumn("tiny", df.tiny.cast("byte"))
    train, test = map(make_spark_converter, df.randomSplit([0.8, 0.2], seed=1))

    def train_and_evaluate(_=None):
        model = torch.nn.Linear(4, 2)
        optimizer = torch.optim.SGD(model.parameters(), 1.0)
        with train.make_torch_dataloader() as loader:
            batches = iter(loader)
            for _ in range(40):
                batch = next(batches)
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(batch["features"]), batch["label"].long()).backward()
                optimizer.step()
        with test.make_torch_dataloader(num_epochs=1) as loader:
            right = sum(int((model(batch["features"]).argmax(1) == batch["label"]).sum()) for batch in loader)
        return right / len(test)

    accuracies = [train_and_evaluate(), *spark.sparkContext.parallelize([0], 1).map(train_and_evaluate).collect()]
    with train.make_torch_dataloader(batch_size=50, num_epochs=2) as loader:
        batches = list(loader)
    train.delete()
    test.delete()
    spark.conf.unset(SparkDatasetConverter.PARENT_CACHE_DIR_URL_CONF)
    return accuracies, batches
