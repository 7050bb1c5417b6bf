"""One repository for each kind of stored data. Each owns its keys, its codec and its erasure.

A method that takes `writes` only adds to that batch, so that the caller commits once.
"""
