"""Classify new pictures with the converted demo model: classify.py build/demo/shapes_ncnn.py"""

import runpy
import sys

import numpy as np
from drawing import NAMES, draw

run = runpy.run_path(sys.argv[1])["run"]
random = np.random.default_rng(1)
for label, name in enumerate(NAMES):
    (scores,) = run(draw(label, random)[None])
    print(f"drew a {name}; ncnn sees a {NAMES[scores.argmax()]}")
