"""A Spark cluster of two executor processes, on loopback."""

import contextlib
import socket
import sys

import pytest


@contextlib.contextmanager
def running_spark(scratch, connect=False):
    from pyspark.sql import SparkSession

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(scratch)
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("SPARK_LOCAL_HOSTNAME", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        settings = {
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.local.dir": str(scratch / "local"),
            "spark.sql.warehouse.dir": str(scratch / "warehouse"),
            "spark.sql.shuffle.partitions": "4",
            # These processes live for a minute, in which optimising costs more than it saves.
            "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
            "spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        }
        if connect:
            with socket.create_server(("127.0.0.1", 0)) as probe:
                port = probe.getsockname()[1]
            settings["spark.plugins"] = "org.apache.spark.sql.connect.SparkConnectPlugin"
            settings["spark.connect.grpc.binding.address"] = "127.0.0.1"
            settings["spark.connect.grpc.binding.port"] = str(port)
        builder = SparkSession.builder.master("local-cluster[2,1,2048]")
        session = builder.config(map=settings).getOrCreate()
    with session:
        yield session
