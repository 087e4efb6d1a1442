"""Problems with known answers, and reference models, for the tests and the benchmarks."""
