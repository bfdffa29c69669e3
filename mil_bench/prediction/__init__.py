"""Fitting one model on all the bags, saving it, and scoring new bags with it."""
