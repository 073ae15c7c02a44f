site_name: wsod
site_description: Train an object detector from image tags
use_directory_urls: false # so that site/ opens without a server
exclude_docs: "*.py\n__pycache__/"

nav:
  - Tutorial: index.md
  - How-to guides:
      - guides/data.md
      - guides/evaluate.md
      - guides/report.md
      - guides/annotate.md
      - guides/predict.md
      - guides/export.md
      - guides/presets.md
      - guides/cluster.md
  - Reference:
      - reference/commands.md
      - config.md
      - reference/api.md
      - reference/formats.md
      - reference/run-directory.md
      - reference/support.md
  - Explanation:
      - architecture.md
      - methods/default.md
      - methods/papers.md
      - methods/kernels.md
  - benchmarks.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]

markdown_extensions:
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false # parse the source, and never import torch
            docstring_style: google
            heading_level: 3
            members_order: source
            filters: ["!^_"]
            show_root_heading: true
            show_if_no_docstring: true
            show_signature_annotations: true
            show_source: false
