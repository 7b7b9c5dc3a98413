"""Where the groups' results stay, so that they outlast an executor, and their source."""

from pyspark import StorageLevel
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from ..session import LocalMachine

SMALL_BYTES = 2**24  # a local frame takes several times as much of the JVM's heap
BYTES_OF_A_GROUP = "1024 + 16 * size(coalesce(effects, array()))"  # about


def checkpointed(results: DataFrame) -> DataFrame:
    """A copy that is never computed again, on two executors if the session is not local."""
    copies = 1 if LocalMachine.of(results.sparkSession) else 2
    return results.localCheckpoint(storageLevel=StorageLevel(True, True, False, False, copies))


def on_the_driver_if_small(results: DataFrame) -> DataFrame:
    """There they outlast all executors."""
    size = results.select(F.sum(F.expr(BYTES_OF_A_GROUP))).collect()[0][0]
    if size > SMALL_BYTES:
        return results
    return results.sparkSession.createDataFrame(results.toArrow(), results.schema)
