site_name: hws
use_directory_urls: false
strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
hooks: [docs/site_hooks.py]
exclude_docs: "*.py*"
theme:
  name: readthedocs
  highlightjs: false  # It would be loaded from elsewhere. Pygments colours the code instead.
extra_css: [site.css]
markdown_extensions:
  - codehilite: {noclasses: true, guess_lang: false}
  - toc: {permalink: true}
nav:
  - index.md
  - tutorial.md
  - Guides:
      - guides/tables.md
      - guides/arrays.md
      - guides/many-files.md
      - guides/monte-carlo.md
      - guides/iteration.md
      - guides/notebook.md
      - guides/own-parts.md
      - guides/speed.md
      - guides/slurm.md
  - Reference:
      - reference/methods.md
      - reference/options.md
      - reference/flows.md
      - reference/tables.md
      - reference/joins.md
      - reference/values.md
      - reference/files.md
      - reference/science.md
      - reference/python.md
      - reference/topology.md
      - reference/filters.md
      - reference/compiled.md
      - reference/streams.md
      - reference/library.md
      - reference/knn.md
      - reference/memory.md
      - reference/failures.md
      - reference/checkpoints.md
      - reference/clusters.md
      - reference/workflows.md
      - reference/provenance.md
      - reference/continuous.md
      - reference/changes.md
      - reference/observing.md
      - reference/testing.md
      - reference/performance.md
      - reference/alternatives.md
      - reference/architecture.md
      - reference/translator.md
