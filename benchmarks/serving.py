selection = thresholds = accuracy = solvers = loads = timings = None
