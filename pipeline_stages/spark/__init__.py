"""All that knows how Spark executes. It uses the DataFrame API alone, so it runs on Connect too.

The modules that `passes.shipping` lists run on executors. They travel by value, so executors need
not have this package.
"""
