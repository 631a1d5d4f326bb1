"""Importing this makes idle OpenMP threads sleep, unless OMP_WAIT_POLICY is set. Each notebook does so first.

They would otherwise spin, which beside another busy process keeps the working ones from their cores. OpenMP reads the
setting once, when torch is imported. The library itself never imports this module.
"""

import os

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
