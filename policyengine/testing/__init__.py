"""Test a policy: run its `*_test.yaml` files, or drive a `Sandbox` from Python."""

from policyengine.testing.cases import Case, Result, load_cases
from policyengine.testing.report import Report, run_cases
from policyengine.testing.running import Failure
from policyengine.testing.sandbox import Clock, Sandbox

__all__ = ["Case", "Clock", "Failure", "Report", "Result", "Sandbox", "load_cases", "run_cases"]
