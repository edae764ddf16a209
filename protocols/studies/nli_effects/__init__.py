"""The study of input-level effects in natural-logic inference has its items, predictors and statistics here."""
