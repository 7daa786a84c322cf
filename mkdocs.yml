# `make docs` builds the manual and the reference into build/site. The site loads nothing from the network.
site_name: petaudio
site_dir: build/site
use_directory_urls: false # So that the pages can be opened as files.

theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 4

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - How to:
      - Convert a corpus: convert-a-corpus.md
      - Check, extend and edit a dataset: manage-a-dataset.md
      - A month in a dataset's life: a-month.md
      - Turn long recordings into a training set: curate-recordings.md
      - Compute features and augment audio: transform-audio.md
      - Keep labels in time with the audio: timed-labels.md
      - Write a step of your own: write-a-step.md
      - Load batches: load-batches.md
      - Hold rows out: hold-rows-out.md
      - Train on several GPUs: train-on-gpus.md
      - Train with Lightning, Accelerate or Transformers: use-a-trainer.md
      - Train a NeMo model: nemo.md
      - Use S3 and other object stores: use-object-stores.md
      - Run on Databricks: run-on-databricks.md
      - Move from Petastorm: petastorm.md
      - Move from WebDataset: webdataset.md
  - Reference:
      - Inputs: inputs.md
      - Command line: command-line.md
      - Stored format: format.md
      - Limits: limits.md
      - Speed: speed.md
  - Python API:
      - Functions and classes: reference/api.md
      - Recipes: reference/recipes.md
      - Steps: reference/steps.md
      - Trainers: reference/integrations.md
      - Petastorm's names: reference/petastorm.md
  - Changelog: changelog.md
  - Design:
      - Architecture: architecture.md
      - Contributing: contributing.md

hooks:
  - docs/reference/top_pages.py
exclude_docs: |
  *.py
  __pycache__/

# With --strict, a page that is not in `nav`, or a link that leads nowhere, fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true # The theme has no colours for Pygments' classes.
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: {returns_multiple_items: false}
            filters: ["!^_"]
            heading_level: 3
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
