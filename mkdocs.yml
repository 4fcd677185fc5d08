# `make docs` builds the manual into site/. A broken link or anchor fails it.
site_name: minbert-search
use_directory_urls: false # so that the pages also open from a folder
theme: {name: readthedocs, highlightjs: false} # highlight.js would come from a CDN
extra_css: [site.css]
hooks: [docs/site_hooks.py]
exclude_docs: |
  *.py
  __pycache__/
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            docstring_section_style: list

nav:
  - Home: index.md
  - A first model:
      - From a file: own-files.md
      - From Python: python.md
  - How to:
      - data.md
      - task-types.md
      - few-shot.md
      - spaces.md
      - steering.md
      - faults.md
      - scores.md
      - after.md
      - labels.md
      - shipping.md
      - cluster.md
      - aws.md
      - gpu.md
      - extending.md
  - Reference:
      - reference.md
      - api.md
      - formats.md
      - storage.md
      - architecture.md
      - contributing.md
      - changelog.md
  - Why to believe the figures:
      - results.md
      - measurements.md
      - performance.md
      - papers.md
      - testing.md
