"""Runs rules on PTX text."""

from ptxrw.testing import findings as findings
from ptxrw.testing import fixed as fixed
