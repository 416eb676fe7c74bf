"""Optional layers over the public engine. Each needs its extra."""
