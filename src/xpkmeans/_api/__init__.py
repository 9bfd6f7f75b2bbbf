"""The public calls. Each checks its arguments, opens a dataset, runs the algorithm and hands back.

kmeans, assign, batched, mini_batch   the calls; start with `kmeans`
evaluate, choose                      judging a clustering, and choosing k; `model`, `tables`
scheduling                            how the problems of a batch share the machine
options, result, config               arguments, results, `precompile` and `show_config`
"""
