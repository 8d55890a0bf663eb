"""Chat Completions. `request` and `chunks` only translate; `handlers` and `reply` speak HTTP."""
