title: Both papers
parts: [linear_theory, high_dimensional, duffing_gru, linear_gaussian, coverage, representation]  # Cheapest first.
