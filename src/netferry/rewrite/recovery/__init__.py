"""Rules that recover whole layers from their spelled-out forms, whichever source spelled them out."""

from netferry.rewrite.engine import Rules
from netferry.rewrite.recovery import activations, attention, norms, shuffles

rules = Rules([*activations.rules, *norms.rules, *shuffles.rules, *attention.rules])
