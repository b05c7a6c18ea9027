from netferry.rewrite.engine import Rules

rules = Rules()
