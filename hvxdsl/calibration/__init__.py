"""Times small loops on a DSP, and finds the constants with which the cycle model gives the same times."""

from hvxdsl.calibration.measuring import calibrate
from hvxdsl.calibration.report import Calibration, Constant

__all__ = ["Calibration", "Constant", "calibrate"]
