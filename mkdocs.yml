site_name: anchornet
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Tutorial: index.md
  - Fitting:
      - model.md
      - groups.md
      - time.md
      - families.md
      - methods.md
      - latent-methods.md
      - effects.md
  - Trust:
      - checks.md
      - audit.md
      - guarantees.md
      - risk.md
      - width.md
      - kernels.md
  - Running:
      - command-line.md
      - files.md
      - scale.md
  - Reference:
      - api.md
      - migrating.md
      - benchmarks.md
      - architecture.md
