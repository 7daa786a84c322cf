"""`petaudio convert` on Spark, with the same arguments:

spark-submit jobs/convert.py examples.json out/train --config conf/nsynth.yaml
"""

import sys

from petaudio.cli.main import main

if __name__ == "__main__":
    status = main(["convert", *sys.argv[1:]], defaults={"engine": "spark"})
    if status:  # Databricks counts any SystemExit as a failure.
        sys.exit(status)
