"""What every package uses: option checks, units, display text, error tolerance and seeded permutations."""
