"""Run recorded calls through a policy. No tool runs, and the deployment's store and log are never opened."""

from policyengine.authoring.replay.reader import Reader
from policyengine.authoring.replay.records import Assumed, Recorded
from policyengine.authoring.replay.replayer import NOT_JUDGED, Replayer, Verdict
from policyengine.authoring.replay.tally import Tally

__all__ = ["NOT_JUDGED", "Assumed", "Reader", "Recorded", "Replayer", "Tally", "Verdict"]
