"""Run recorded calls through a policy. No tool runs, and the deployment's store and log are never opened."""

from policyengine.integrations.replay.reader import Reader
from policyengine.integrations.replay.records import Assumed, Recorded
from policyengine.integrations.replay.replayer import NOT_JUDGED, Replayer, Verdict
from policyengine.integrations.replay.tally import Tally

__all__ = ["NOT_JUDGED", "Assumed", "Reader", "Recorded", "Replayer", "Tally", "Verdict"]
