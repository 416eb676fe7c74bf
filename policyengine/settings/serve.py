"""The deployment file's sections for the approval page and Slack."""

from __future__ import annotations

from policyengine.settings.section import Section


class ServeSettings(Section):
    """The approval page."""


class SlackSettings(Section):
    """Approvals in Slack."""
