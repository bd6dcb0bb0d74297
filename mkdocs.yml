site_name: threadkeep
site_description: The state layer for LLM agents
strict: true
use_directory_urls: false
hooks: [scripts/site/repository_files.py]
watch: [src, examples, CHANGELOG.md]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # the site loads nothing from other hosts
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

markdown_extensions:
  - attr_list
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search:
      separator: '[\s\-.,:()\[\]"`/]+'
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [scripts/site/public_names.py]
            filters: public
            heading_level: 2
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: true
            show_if_no_docstring: true
            show_labels: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            docstring_options: {warn_missing_types: false}

nav:
  - index.md
  - Guides:
      - guides/gateway.md
      - guides/web-chat.md
      - guides/memory.md
      - guides/long-agent.md
      - guides/langgraph.md
      - choosing.md
  - The library:
      - sessions.md
      - formats.md
      - context.md
      - summaries.md
      - agent.md
      - models.md
      - delegation.md
      - memory.md
      - search.md
      - filter.md
      - handover.md
      - testing.md
  - Frameworks:
      - langgraph.md
      - langchain.md
      - strands.md
      - openai-agents.md
      - pydantic-ai.md
      - adapters.md
  - Servers and commands:
      - gateway.md
      - server.md
      - inspector.md
      - mcp.md
      - foundry.md
      - command.md
      - importing.md
  - In production:
      - backends.md
      - workers.md
      - operations.md
      - tables.md
      - security.md
      - promises.md
  - Look it up:
      - support.md
      - glossary.md
      - reference.md
      - benchmarks.md
      - repository/CHANGELOG.md
  - The project:
      - architecture.md
      - contributing.md

not_in_nav: /repository/
