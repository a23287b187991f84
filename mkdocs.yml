site_name: anchornet
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Tutorial: index.md
  - Whole jobs:
      - jobs/tariff.md
      - jobs/trial.md
      - jobs/treatments.md
      - jobs/time.md
      - jobs/groups.md
      - jobs/tables.md
      - jobs/centiles.md
      - jobs/several.md
      - jobs/effects.md
      - jobs/audit.md
      - jobs/guarantees.md
      - jobs/production.md
      - jobs/width.md
  - Reference:
      - reference/api.md
      - reference/command-line.md
      - reference/files.md
      - reference/formulas.md
      - reference/families.md
      - reference/methods.md
      - reference/checks.md
      - reference/scale.md
      - reference/kernels.md
      - reference/migrating.md
      - reference/glossary.md
      - benchmarks.md
      - architecture.md
  - Theory:
      - theory/model.md
      - theory/fitting.md
      - theory/forecasting.md
      - theory/inference.md
      - theory/proofs.md
      - theory/width-proofs.md
