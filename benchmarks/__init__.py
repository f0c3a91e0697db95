"""Speed benchmarks (`bench_*`) and seeded simulations (`sim_*`). See docs/benchmarks.md."""
