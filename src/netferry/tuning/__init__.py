"""--tune: choosing between the ways to lower a model by timing them."""
