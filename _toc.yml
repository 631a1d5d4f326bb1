format: jb-book
root: book/index
parts:
  - caption: Start here
    chapters:
      - file: notebooks/start
      - file: book/neighbours
  - caption: The theory
    chapters:
      - file: notebooks/definitions
      - file: notebooks/martingale
      - file: notebooks/deviation
      - file: notebooks/main_theorem
      - file: notebooks/kernels
      - file: notebooks/sgd
      - file: notebooks/finite_sample
      - file: notebooks/sharpness
      - file: notebooks/certified
      - file: notebooks/errata
  - caption: The experiments
    chapters:
      - file: notebooks/influence
      - file: notebooks/stepwise
      - file: notebooks/two_layer
      - file: notebooks/stability
      - file: notebooks/scaling
      - file: notebooks/fine_grained
      - file: notebooks/replication
  - caption: Your own model
    chapters:
      - file: notebooks/your_model
      - file: notebooks/accuracy
      - file: notebooks/computing
  - caption: Manual
    chapters:
      - file: book/running
      - file: book/parameters
      - file: book/data
      - file: book/library
      - file: book/reruns
      - file: book/gpu
      - file: book/sweeps
      - file: book/formats
      - file: book/package
      - file: book/api
      - file: book/status
      - file: book/bibliography
