"""From what the caller holds to one `Dataset`, on the right device and engine.

source, arrays, sparse    what X is, and why anything cannot be clustered
placement, gpu            which device and engine take it
dataset                   opens it, and hands results back as X came; start here
loading, budget           puts it on the engine whole or in chunks, within the memory
preprocessing, transfer   brings rows and weights to the dtype, scale and device of the engine
stacks                    several problems on one engine
"""
