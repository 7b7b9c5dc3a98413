"""Running a pass on Spark, and keeping the rows for the next one."""
