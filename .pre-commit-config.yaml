# The tools are those in .venv, so that they are the versions that .ci/run uses.
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff check
        entry: .venv/bin/ruff check --fix
        language: system
        types: [python]
      - id: format
        name: ruff format
        entry: .venv/bin/ruff format
        language: system
        types: [python]
      - id: types
        name: mypy
        entry: .venv/bin/mypy
        language: system
        files: ^summarize/.*\.py$
        pass_filenames: false
