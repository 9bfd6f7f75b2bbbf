"""The benchmarks behind docs/benchmarks.md. `python -m benchmarks` lists them.

__main__   the command line, and the list of benchmarks by module
harness    the timer, the targets and the table writer
data       every data set and generator
peers      how faiss and Intel's extension are loaded and called
private    every use of xpkmeans' private modules

The other modules hold the benchmarks. Each takes a `harness.Run` and yields a `harness.Report`.
"""
