"""What makes two values, or two pieces of code, the same. The engine, the store and the results all agree on it."""
