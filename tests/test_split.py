import time

import pytest
from pyspark.ml.functions import array_to_vector
from pyspark.sql import functions as F
from support import setting, values

from pipeline_stages import train_validation_split
from pipeline_stages.spark import draws

pytestmark = pytest.mark.contract


def ids(df):
    return set(values(df, "id"))


def test_sides_are_disjoint_complete_and_the_same_after_any_shuffle(spark):
    rows = spark.range(2000)
    shuffled = rows.repartition(7, F.expr("reflect('java.lang.Math', 'random')"))
    train, validation = map(ids, train_validation_split(shuffled, seed=3))
    assert not train & validation and len(train | validation) == 2000
    assert 1540 < len(train) < 1660
    assert (
        ids(train_validation_split(rows, seed=3)[0])
        == train
        != ids(train_validation_split(rows)[0])
    )


def test_proportions_hold_with_few_distinct_rows(spark):
    rows = spark.range(4000).selectExpr("id % 2 AS value")
    train, validation = (values(side, "value") for side in train_validation_split(rows, 0.7))
    assert len(train) + len(validation) == 4000
    assert 1340 < train.sum() < 1460 and 1340 < (1 - train).sum() < 1460


@pytest.mark.parametrize("keys", [None, ["id"]])
def test_a_side_splits_again_with_the_same_seed(spark, keys):
    train, _ = train_validation_split(spark.range(5000), keyCols=keys)
    _, test = train_validation_split(train.select("id"), keyCols=keys)
    assert 720 < test.count() < 880


def test_rows_that_share_a_key_stay_together_with_no_shuffle(spark, capsys):
    rows = spark.range(3000).select("id", F.expr("nullif(id % 300, 0)").alias("a.key"))
    train, validation = train_validation_split(rows, keyCols=["A.key"])
    assert not {at % 300 for at in ids(train)} & {at % 300 for at in ids(validation)}
    assert train.count() + validation.count() == 3000
    train.explain()
    assert "Exchange" not in capsys.readouterr().out


def test_any_columns_are_fine_and_rows_that_hash_alike_in_spark_are_told_apart(spark):
    half, odd = F.floor(F.col("id") / 2), F.col("id") % 2 == 1
    twins = F.when(odd, F.array(half, F.lit(None))).otherwise(F.array(F.lit(None), half))
    rows = spark.range(600).select(
        twins.alias("twins"),
        array_to_vector(F.array(half.cast("double"))).alias("v", metadata={"note": 1}),
        F.struct(F.create_map(half, F.array(half)).alias("in.side")).alias("same"),
        F.create_map(F.lit("k"), half).alias("same"),
    )
    train, _ = train_validation_split(rows)
    _, validation = train_validation_split(rows.orderBy(F.desc("twins")))
    assert train.columns == rows.columns and train.schema["v"].metadata["note"] == 1
    both = [tuple(row.twins) for row in train.collect() + validation.collect()]
    assert len(both) == len(set(both)) == 600


@pytest.mark.parametrize(
    "options", [{"fraction": 1}, {"fraction": 80}, {"keyCols": ["no"]}, {"keyCols": []}]
)
def test_bad_arguments_are_refused(spark, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        train_validation_split(spark.range(3), **options)


@pytest.mark.parametrize("changing", ["current_timestamp()", "reflect('java.lang.Math', 'random')"])
def test_a_column_that_changes_between_reads_is_left_out_or_named(spark, changing):
    rows = spark.range(2000).selectExpr("id", f"{changing} AS at")
    train, validation = map(ids, train_validation_split(rows))
    assert not train & validation and len(train | validation) == 2000
    assert train == ids(train_validation_split(rows.select("id"))[0])
    with pytest.raises(ValueError, match="'at' change between reads"):
        train_validation_split(rows, keyCols=["at"])


def test_a_column_that_changes_each_second_is_left_out_too(spark):
    rows = spark.range(500).selectExpr("id", "unix_timestamp() AS at")
    assert ids(train_validation_split(rows)[0]) == ids(train_validation_split(rows.select("id"))[0])


def test_a_slow_clock_that_changes_the_rows_later_is_an_error_and_no_overlap(
    spark, monkeypatch, tmp_path
):
    """A file stands in for the date, which is the same in the split's own two reads."""
    monkeypatch.setattr(draws, "GRACE_SECONDS", 1)
    (today := tmp_path / "today").write_text("Monday")
    date = F.udf(lambda _: today.read_text(), useArrow=False)("id").alias("date")
    train, _ = train_validation_split(spark.range(99).select("id", date).where("id < year(now())"))
    time.sleep(1)
    assert 60 < train.count() < 95
    today.write_text("Tuesday")
    with pytest.raises(Exception, match="changed since the split"):
        train.collect()


@pytest.mark.parametrize("keys", [None, ["id"]])
def test_the_plans_text_moves_no_row(spark, keys):
    rows = spark.range(2000).select(
        "id", *(F.sin(F.col("id") + at).alias(f"x{at}") for at in range(9))
    )
    train, validation = train_validation_split(rows, keyCols=keys)
    with_literal = rows.where("string(id) != 'split 7 0, now() == Optimized Logical Plan =='")
    for same in train.union(validation), with_literal:
        assert ids(train_validation_split(same, keyCols=keys)[1]) == ids(validation)
    with setting(spark, "spark.sql.maxPlanStringLength", 100):
        stamped = rows.withColumn("at", F.current_timestamp())
        assert ids(train_validation_split(stamped, keyCols=keys)[1]) == ids(validation)


@pytest.mark.parametrize(
    ("key", "types"),
    [
        ("id", ["long", "short", "float", "double", "decimal(38,0)", "decimal(9,3)"]),
        ("id / 10", ["double", "decimal(9,1)", "decimal(38,20)"]),
        ("id + 1e20BD", ["decimal(38,0)", "decimal(30,2)"]),
    ],
)
def test_equal_numeric_keys_keep_their_side_in_any_type(spark, key, types):
    frames = (spark.range(500).selectExpr("id", f"CAST({key} AS {kind}) AS key") for kind in types)
    first, *others = (ids(train_validation_split(rows, keyCols=["key"])[1]) for rows in frames)
    assert 70 < len(first) < 130 and all(other == first for other in others)


@pytest.mark.parametrize("keys", [None, ["id"]])
def test_a_side_splits_again_after_changes_and_a_trip_through_a_file(spark, keys, tmp_path):
    train, _ = train_validation_split(
        spark.range(5000).selectExpr("id", "nullif(id % 9, 0) AS x"), keyCols=keys
    )
    train.write.csv(str(tmp_path / "train"))
    read = spark.read.csv(str(tmp_path / "train"), "id int, x int").fillna(0)
    assert 1880 < train_validation_split(read, 0.5, keyCols=keys)[1].count() < 2120


def test_the_sides_of_distinct_rows_are_those_of_the_first_release(spark):
    rows = spark.range(20).selectExpr("id", "string(id) AS name")
    assert ids(train_validation_split(rows)[1]) == {16, 10, 7}


def test_the_frames_own_columns_select_from_a_side_and_a_stream_needs_keys(spark):
    left, right = spark.range(100), spark.range(100)
    train, _ = train_validation_split(left.join(right, left["id"] == right["id"]))
    assert 60 < train.select(left["id"]).count() < 95
    with pytest.raises(ValueError, match="keyCols"):
        train_validation_split(spark.readStream.format("rate").load())


def test_keys_that_are_equal_under_a_collation_stay_together(spark):
    rows = spark.range(400).selectExpr(
        "id", "collate(concat(if(id < 200, 'a', 'A'), id % 200), 'UTF8_LCASE') AS name"
    )
    train = ids(train_validation_split(rows, keyCols=["name"])[0])
    assert train and {at + 200 for at in train if at < 200} == {at for at in train if at >= 200}


def test_a_key_keeps_its_side_in_a_table_of_its_own(spark):
    _, validation = train_validation_split(spark.range(1000), 0.95, keyCols=["id"])
    alone = spark.range(1000).selectExpr(f"{min(ids(validation))}L AS id")
    with pytest.warns(UserWarning, match="one side"):
        assert train_validation_split(alone, 0.95, keyCols=["id"])[1].count() == 1000


@pytest.mark.parametrize("seed", [1, 2])
def test_a_side_of_fifty_keys_splits_again_with_the_same_seed(spark, seed):
    rows = spark.range(5000).selectExpr("id % 50 AS store")
    train, _ = train_validation_split(rows, keyCols=["store"], seed=seed)
    assert train_validation_split(train, keyCols=["store"], seed=seed)[1].count() >= 500


def test_a_side_of_few_keys_splits_again_without_its_plan(spark):
    train, _ = train_validation_split(spark.range(90), keyCols=["id"])
    copy = spark.createDataFrame(train.collect())
    assert all(side.count() for side in train_validation_split(copy, keyCols=["id"]))
