"""Plain, slow transcriptions of the papers and the protocol: oracles for the tests, baselines for the benchmark."""
