"""When the CPU's kernels are compiled and loaded. No call waits for the compiler.

Loading kernels takes a third of a second, and compiling them some ten seconds. The portable engine
needs neither and gives the same bits, so every host job can start on it.

engine     the engine of host jobs, which hands over to the kernels between two passes; start here
loader     decides when a variant is worth loading or compiling, and does so
compiler   the process that compiles in the background
variants   the sets of kernels, one for each kind of rows, such as "float32"
"""
