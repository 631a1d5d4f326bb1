format: jb-book
root: book/index
parts:
  - caption: 1. The idea
    chapters:
      - file: notebooks/start
      - file: notebooks/definitions
      - file: book/neighbours
  - caption: 2. Is the paper right?
    chapters:
      - file: notebooks/martingale
      - file: notebooks/deviation
      - file: notebooks/main_theorem
      - file: notebooks/errata
      - file: notebooks/finite_sample
      - file: notebooks/formal
      - file: notebooks/sharpness
      - file: notebooks/kernels
      - file: notebooks/sgd
  - caption: 3. Are networks like that?
    chapters:
      - file: notebooks/influence
      - file: notebooks/stepwise
      - file: notebooks/two_layer
      - file: notebooks/fine_grained
      - file: notebooks/replication
      - file: notebooks/accuracy
      - file: notebooks/noise
      - file: notebooks/stability
      - file: notebooks/scaling
  - caption: 4. What is it good for?
    chapters:
      - file: notebooks/gap
      - file: notebooks/your_model
      - file: notebooks/certified
      - file: notebooks/computing
  - caption: Manual
    chapters:
      - file: book/running
      - file: book/parameters
      - file: book/data
      - file: book/reruns
      - file: book/library
      - file: book/gpu
      - file: book/sweeps
      - file: book/formats
      - file: book/package
      - file: book/api
      - file: book/status
      - file: book/glossary
      - file: book/bibliography
