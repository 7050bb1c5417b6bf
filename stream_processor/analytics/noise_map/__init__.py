"""The noise map's estimator. docs/noise.md describes the method.

`observations` reduces readings, and `admission` keeps their complete contribution groups. `fitting`
fits the city-wide parameters of `parameters`. With those, `estimation` handles each cell on its
own, and `intervals` summarizes each group. `cells` and `streets` build the public tables.
"""
