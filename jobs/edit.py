"""`petaudio update`, `delete`, `restore` or `compact` on Spark, with the same arguments:

spark-submit jobs/edit.py update out/train scores.parquet --on uid
"""

import sys

from petaudio.cli.main import main

if __name__ == "__main__":
    status = main(sys.argv[1:], defaults={"engine": "spark"})
    if status:  # Databricks counts any SystemExit as a failure.
        sys.exit(status)
