# Build with `make book` or `lesutil book`: they execute the notebooks, and give Jupyter Book the executed copies.
title: Locally Elastic Stability
author: The lesutil contributors
copyright: "2026"
only_build_toc_files: true
exclude_patterns: [.venv, _build, runs, build, dist, "book/_*.md"]

execute:
  execute_notebooks: "off"

parse:
  myst_enable_extensions: [amsmath, attrs_block, colon_fence, deflist, dollarmath, substitution]

bibtex_bibfiles: [book/references.bib]

sphinx:
  extra_extensions:
    - sphinx_proof
    - sphinx.ext.autodoc
    - sphinx.ext.napoleon
    - lesutil.runner.book.sphinx_extension
  config:
    language: en
    default_role: code
    nb_render_markdown_format: myst # for the maths in a computed sentence
    myst_heading_anchors: 3
    mathjax_path: tex-svg-full.js # copied from an installed package, so that maths needs no network
    templates_path: [book/_templates]
    html_static_path: [book/_static]
    html_css_files: [lesutil.css]
    html_js_files: [lesutil.js]
    html_show_search_summary: false # excerpts.py makes them, without raw TeX
    copybutton_prompt_text: "$ " # a console block is copied without its prompts and output
    copybutton_line_continuation_character: "\\"
    bibtex_reference_style: author_year
    bibtex_default_style: author_year_labels
    autodoc_member_order: bysource
    autodoc_typehints: none
    napoleon_use_ivar: true
