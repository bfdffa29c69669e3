"""Using one model outside a comparison: checking it, fitting it, saving it and applying it."""
