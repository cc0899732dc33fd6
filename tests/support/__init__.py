"""What the tests and benchmarks stand on: a real mongod, a fake VASP, and an instant engine."""
