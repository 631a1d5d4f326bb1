format: jb-book
root: book/index
parts:
  - caption: Main path (90 minutes)
    chapters:
      - file: notebooks/start
      - file: notebooks/main_theorem
      - file: notebooks/finite_sample
      - file: notebooks/two_layer
      - file: notebooks/influence
      - file: notebooks/stability
      - file: notebooks/attribution
      - file: notebooks/your_model
  - caption: The full proofs
    chapters:
      - file: notebooks/definitions
      - file: notebooks/martingale
      - file: notebooks/deviation
      - file: notebooks/tail_bound
      - file: notebooks/kernels
      - file: notebooks/sgd
      - file: notebooks/errata
      - file: notebooks/formal
  - caption: The paper's other experiments
    chapters:
      - file: notebooks/stepwise
      - file: notebooks/fine_grained
      - file: notebooks/replication
  - caption: Further results
    chapters:
      - file: notebooks/scaling
      - file: notebooks/accuracy
      - file: notebooks/noise
      - file: notebooks/gap
      - file: notebooks/certified
      - file: notebooks/sharpness
      - file: book/neighbours
  - caption: More templates
    chapters:
      - file: notebooks/your_table
      - file: notebooks/your_network
  - caption: Manual
    chapters:
      - file: book/running
      - file: book/parameters
      - file: book/metrics
      - file: book/data
      - file: book/attribute
      - file: book/reruns
      - file: book/library
      - file: book/gpu
      - file: book/sweeps
      - file: notebooks/computing
      - file: book/formats
      - file: book/package
      - file: book/api
      - file: book/status
      - file: book/glossary
      - file: book/bibliography
