site_name: maxent_cvx
site_description: Minimum relative entropy under moment constraints
theme:
  name: readthedocs
  highlightjs: false
exclude_docs: "*.py"
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            inherited_members: true
            heading_level: 3
            filters: ["!^_"]
nav:
  - index.md
  - The core:
      - modelling.md
      - distortions.md
      - divergences.md
      - certificates.md
      - sigma.md
      - cvxpy.md
      - reversed.md
      - many.md
      - tables.md
      - scale.md
      - plots.md
  - Front ends:
      - raking.md
      - balancing.md
      - views.md
      - lime.md
      - densities.md
      - migrating.md
  - Reference:
      - theory.md
      - performance.md
      - architecture.md
      - api.md
